vector_math: str
