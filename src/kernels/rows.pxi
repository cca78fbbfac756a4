# The losses over arrays. A row of weight 0 is given harmless values first, whatever it holds.

cdef const double LEAST_MASS = 1e-12  # of y: where the offset explains all, a start needs some size


cdef inline vec row_weights(const Rows* rows, Py_ssize_t row, Py_ssize_t remaining) noexcept nogil:
    if rows.weight:
        return take(rows.weight + row, remaining)
    return splat(1) if remaining >= LANES else where(first_lanes(remaining), splat(1), splat(0))


cdef inline vec row_field(
    const double* field, Py_ssize_t row, Py_ssize_t remaining, mask counted, double harmless
) noexcept nogil:
    return where(counted, take(field + row, remaining), splat(harmless))


cdef struct Running:
    vec total
    vec rise
    vec fall


cdef inline void add_rows(
    Point point, vec w, vec move, const RowOutputs* out, Py_ssize_t i, Py_ssize_t left,
    Running* running,
) noexcept nogil:
    running.total += w * point.value
    move *= point.stiffness
    running.rise, running.fall = vmax(running.rise, move), vmax(running.fall, -move)
    if out.slope:
        put(out.slope + i, w * point.slope, left)
    if out.curvature:
        put(out.curvature + i, w * point.curvature, left)
    if out.value:
        put(out.value + i, w * point.value, left)
    if out.stiffness:
        put(out.stiffness + i, where(positive(w), point.stiffness, splat(0)), left)


cdef void row_loss(
    const Rows* shared, Py_ssize_t start, Py_ssize_t n, const double* mu, const double* previous,
    const RowOutputs* outputs, Change* change,
) noexcept nogil:
    """Add to `change` the loss of rows start .. start + n at `mu` and the move from `previous`."""
    cdef Rows rows = shared[0]  # local copies, which no store can alias
    cdef RowOutputs out = outputs[0]
    cdef Running running = Running(splat(0), splat(0), splat(0))
    cdef Py_ssize_t i = 0, left
    cdef vec w, t, m
    cdef mask counted
    cdef Point point
    if not previous:
        previous = mu
    if rows.kind == SEMILOG and not (rows.weight or rows.low):  # the default needs no selections
        while i + LANES <= n:
            m = load(mu + i)
            point = semilog(load(rows.target + start + i), m, rows.parameter, False)
            add_rows(point, splat(1), m - load(previous + i), &out, i, LANES, &running)
            i += LANES
    while i < n:
        left = n - i
        w = row_weights(&rows, start + i, left)
        counted = positive(w)
        t = row_field(rows.target, start + i, left, counted, 1)
        m = row_field(mu, i, left, counted, 1)
        if rows.low:
            point = box(
                t, m, row_field(rows.low, start + i, left, counted, -INFINITY),
                row_field(rows.high, start + i, left, counted, INFINITY), rows.knee,
            )
        else:
            point = loss_point(rows.kind, rows.parameter, t, m, False)
        add_rows(point, w, m - row_field(previous, i, left, counted, 1), &out, i, left, &running)
        i += LANES
    change.value += lane_sum(running.total)
    change.rise = max(change.rise, lane_max(running.rise))
    change.fall = max(change.fall, lane_max(running.fall))


cdef void row_scale(
    const Rows* shared, Py_ssize_t start, Py_ssize_t n, double* pull, double* masses, Totals* totals
) noexcept nogil:
    """Write the weighted pull and mass of rows start .. start + n; add their sums to `totals`."""
    cdef Rows rows = shared[0]
    cdef Py_ssize_t i = 0, left
    cdef vec w, t, base = splat(0), weight = base, unit = base, intercept = base, mass = base
    cdef mask counted
    cdef Scale scale
    while i < n:
        left = n - i
        w = row_weights(&rows, start + i, left)
        counted = positive(w)
        t = row_field(rows.target, start + i, left, counted, 1)
        if rows.base:
            base = row_field(rows.base, start + i, left, counted, 0)
        if rows.low:
            scale = box_scale(
                t, row_field(rows.low, start + i, left, counted, -INFINITY),
                row_field(rows.high, start + i, left, counted, INFINITY), rows.knee,
            )
        else:
            scale = loss_scale(rows.kind, rows.parameter, t, rows.size)
        put(pull + i, w * scale.pull, left)
        weight += w
        unit += w * scale.unit
        intercept += w * (scale.intercept - scale.pull * base)
        t = w * scale.pull * vmax(vabs(t - base), LEAST_MASS * vabs(t))
        put(masses + i, t, left)
        mass += t
        i += LANES
    totals.weight += lane_sum(weight)
    totals.unit += lane_sum(unit)
    totals.intercept += lane_sum(intercept)
    totals.mass += lane_sum(mass)
