class Matrix:
    n_rows: int
    n_cols: int
    n_stored: int
    bandwidth: int
    finite: bool
    has_negatives: bool
    has_empty_rows: bool
    largest: float
    pass_cost: float
    gram_cost: float
    def append_ones(self) -> None: ...
