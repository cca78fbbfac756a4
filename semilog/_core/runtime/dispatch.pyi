levels: tuple[str, ...]
level: str
vector_math: str
