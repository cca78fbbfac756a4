ROUTES: dict[str | None, int]
