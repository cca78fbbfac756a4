"""The laws of ζ and ε = 1 / ζ as SciPy distributions."""

# SciPy's hooks take *args, and subclasses name the shapes.
# mypy: disable-error-code="override"

from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

from semilog._validation.arrays import Floats, real_array
from semilog.stats import _law, _scores
from semilog.stats._fit import maximise_likelihood
from semilog.stats._numerics import collapse, quietly, remembered

_FIXING_KEYWORDS = [("f0", "fc", "fix_c"), ("f1", "fkappa", "fix_kappa"), ("floc",), ("fscale",)]


@remembered
def _centre(c: Any, sign: int) -> tuple[Floats, Floats]:
    """Return z₀ ** sign as a sum of two floats: at κ = 1e8 its last bit moves the tails."""
    z = np.asarray(_law.mode(c)[0], np.longdouble)
    centre = ((z + c) / (2 + np.log(z))) ** sign  # a Newton step on z (1 + log z) = c
    rounded = centre.astype(float)
    return rounded, (centre - rounded).astype(float)


class _PowerOfRatio(stats.rv_continuous):
    """The law of ζ ** sign."""

    _sign: ClassVar[int]

    def _argcheck(self, c: Any, kappa: Any) -> Any:
        return (c > 0) & (kappa > 0) & np.isfinite(c) & np.isfinite(kappa)

    def _shape_info(self) -> list[Any]:
        """Give `scipy.stats.fit` the shapes' domains, in SciPy's own private record type."""
        record = type(stats.gamma._shape_info()[0])
        return [record(name, False, (0, np.inf), (False, False)) for name in ("c", "kappa")]

    @quietly
    def _to_score(self, x: Floats, c: Any, kappa: Any) -> Floats:
        c, kappa = collapse(c), collapse(kappa)
        centre, rest = _centre(c, self._sign)
        offset = (x - centre - rest) / centre
        step = np.where(abs(offset) < 0.5, np.log1p(offset), np.log(x) - np.log(centre))
        return self._sign * _scores.score(self._sign * step, c, kappa)

    @quietly
    def _from_score(self, u: Floats, c: Any, kappa: Any) -> Floats:
        c, kappa = collapse(c), collapse(kappa)
        step = self._sign * _scores.deviation(self._sign * u, c, kappa)
        centre, rest = _centre(c, self._sign)
        near = centre + (centre * np.expm1(step) + rest)
        return np.where(abs(step) < 0.5, near, np.exp(step + np.log(centre)))

    @quietly
    def _logpdf(self, x: Floats, c: Any, kappa: Any) -> Floats:
        c, kappa = collapse(c), collapse(kappa)
        (centre, rest), (z0, w) = _centre(c, self._sign), _law.mode(c)
        if not (inside := (x > 0) & (x < np.inf)).all():
            # At 0 the density of ζ behaves as ζ ** (κc − 1).
            at_zero = special.xlogy(kappa * c - 1, 0) + kappa * _law.least_loss(c)
            ends = np.where((x == 0) & (self._sign > 0), at_zero, -np.inf) - _law.log_mass(c, kappa)
            return np.where(inside, self._logpdf(np.where(inside, x, 1), c, kappa), ends)
        excess, logs = _law.excess(x, centre, c, self._sign), np.log(x)
        if np.any(rest):  # near the mode, where this matters, q has the slope z₀ (1 + w) d
            excess -= z0 * (1 + w) * rest / centre * (logs - np.log(centre))
        return -kappa * excess - logs - _law.log_mass(c, kappa)

    @quietly
    def _pdf(self, x: Floats, c: Any, kappa: Any) -> Floats:
        return np.exp(self._logpdf(x, c, kappa))

    def _cdf(self, x: Floats, c: Any, kappa: Any) -> Floats:
        return special.ndtr(self._to_score(x, c, kappa))

    def _sf(self, x: Floats, c: Any, kappa: Any) -> Floats:
        return special.ndtr(-self._to_score(x, c, kappa))

    def _logcdf(self, x: Floats, c: Any, kappa: Any) -> Floats:
        return special.log_ndtr(self._to_score(x, c, kappa))

    def _logsf(self, x: Floats, c: Any, kappa: Any) -> Floats:
        return special.log_ndtr(-self._to_score(x, c, kappa))

    def _ppf(self, q: Floats, c: Any, kappa: Any) -> Floats:
        return self._from_score(special.ndtri(np.asarray(q, float)), c, kappa)

    def _isf(self, q: Floats, c: Any, kappa: Any) -> Floats:
        return self._from_score(-special.ndtri(np.asarray(q, float)), c, kappa)

    @quietly
    def _rvs(self, c: Any, kappa: Any, size: Any = None, random_state: Any = None) -> Floats:
        return _scores.draw(self._sign, collapse(c), collapse(kappa), size, random_state)

    @quietly
    def _munp(self, n: Any, c: Any, kappa: Any) -> Floats:
        # The factor ζ ** power turns the density into that of c + power / κ.
        c, kappa = np.asarray(c, float), np.asarray(kappa, float)
        power = self._sign * n
        finite = kappa * c + power > 0
        tilted = np.where(finite, (kappa * c + power) / kappa, c)
        z = _law.mode(tilted)[0]
        most = abs(power) / (kappa * np.minimum(c, tilted))  # stops rounding in z, for a huge κc
        shift = np.clip(np.log(z / _law.mode(c)[0]), -most, most)
        peak = power * np.log(z) - _law.height(shift, c, kappa)
        moment = np.exp(peak + _law.log_mass(tilted, kappa) - _law.log_mass(c, kappa))
        return np.where(finite, moment, np.inf)

    @quietly
    def _stats(self, c: Any, kappa: Any, moments: str = "mvsk") -> list[Floats | None]:
        shape, c, kappa = np.broadcast(c, kappa).shape, collapse(c), collapse(kappa)
        return [
            np.full(shape, _law.moment(self._sign, order, c, kappa)) if letter in moments else None
            for order, letter in enumerate("mvsk", 1)
        ]

    @quietly
    def _entropy(self, c: Any, kappa: Any) -> Floats:
        mean_log = _law.mean_deviation(c, kappa) + np.log(_law.mode(c)[0])
        return _law.log_mass(c, kappa) + _law.mean_height(c, kappa) + self._sign * mean_log

    def _fitstart(self, data: Any, args: Any = None) -> Any:
        """Start SciPy's general optimiser, which serves censored data and moment matching."""
        if isinstance(data, stats.CensoredData):
            data = data._uncensor()
        loc = 0.0 if data.min() > 0 else data.min() - data.std()
        return maximise_likelihood(data, self._sign, args[0] if args else 1.0, None, loc, None)

    def fit(self, data: Any, *args: Any, **kwds: Any) -> Any:
        """Return the maximum-likelihood ``(c, kappa, loc, scale)``.

        Arguments are those of `scipy.stats.rv_continuous.fit`, but no starting values are needed.
        For the errors of a model, pass ``floc=0`` and either ``fc`` or ``fscale=1``: a tight
        sample looks normal, and cannot tell c, location and scale apart.
        """
        given = [[kwds[k] for k in keys if kwds.get(k) is not None] for keys in _FIXING_KEYWORDS]
        others = set(kwds).difference(*_FIXING_KEYWORDS, ["loc", "scale", "method"])
        if (
            others
            or len(args) > 2
            or any(len(values) > 1 for values in given)
            or kwds.get("method", "mle").lower() != "mle"
            or isinstance(data, stats.CensoredData)
        ):
            return super().fit(data, *args, **kwds)
        fixed = [float(values[0]) if values else None for values in given]
        return maximise_likelihood(real_array("data", data).ravel(), self._sign, *fixed)


class semilog_ratio_gen(_PowerOfRatio):
    r"""The semilog distribution: the law of the ratio ζ = prediction / observation.

    %(before_notes)s

    See Also
    --------
    semilog_error : the law of 1 / ζ.

    Notes
    -----
    For :math:`x > 0`, :math:`c > 0` and concentration :math:`\kappa > 0`, the density is

    .. math:: f(x) = \frac{\exp(-\kappa (x - c) \log x)}{C(c, \kappa)\, x}.

    Maximum likelihood is the semilog fit for ``c=1`` and the modified fit for ``c=2``.

    Examples
    --------
    >>> from semilog.stats import semilog_ratio
    >>> print(f"{semilog_ratio(c=1, kappa=1).median():.6f}")
    0.739670
    """

    _sign = 1


class semilog_error_gen(_PowerOfRatio):
    r"""The inverse semilog distribution: the law of the error ε = observation / prediction.

    %(before_notes)s

    See Also
    --------
    semilog_ratio : the law of 1 / ε.

    Notes
    -----
    For :math:`x > 0`, :math:`c > 0` and concentration :math:`\kappa > 0`, the density is

    .. math:: f(x) = \frac{\exp(\kappa (1/x - c) \log x)}{C(c, \kappa)\, x}.

    Moments of order :math:`\kappa c` and above are infinite. With ``scale`` set to the
    prediction, this is the law of an observation.

    Examples
    --------
    >>> from semilog.stats import semilog_error
    >>> semilog_error.mean(c=[1, 2], kappa=1).round(6)
    array([    inf, 1.13907])
    """

    _sign = -1


semilog_ratio = semilog_ratio_gen(a=0.0, name="semilog_ratio", shapes="c, kappa")
semilog_error = semilog_error_gen(a=0.0, name="semilog_error", shapes="c, kappa")

#: Density ∝ ζ^(−ζ), under which the semilog fit is the maximum-likelihood one.
corrected_ratio = semilog_ratio(1, 1)
#: Density ∝ ε^(1/ε − 2): the reciprocal of `corrected_ratio`.
corrected_error = semilog_error(1, 1)
#: Density ∝ ζ^(1 − ζ), under which the modified fit is the maximum-likelihood one.
original_ratio = semilog_ratio(2, 1)
#: Density ∝ ε^(1/ε − 3): the reciprocal of `original_ratio`.
original_error = semilog_error(2, 1)
