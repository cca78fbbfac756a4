"""Fit your own X and y, and save theta as theta.csv.

Each file is read by its suffix: .npy (numpy.save), .npz (scipy.sparse.save_npz), .mtx (Matrix
Market), .csv (commas) or .txt (spaces or tabs). Text is UTF-8 and holds numbers only, with a
decimal point, no thousands separator and nan for a gap. y has a row for each row of X, and a
column for each problem.

Usage: python examples/from_files.py X_FILE Y_FILE [OUTPUT_FOLDER]
"""

import argparse
import sys
import warnings
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import scipy.io
import scipy.sparse as sp

import semilog


def read(path, header_lines, delimiter):
    text = {"skiprows": header_lines, "ndmin": 2, "encoding": "utf-8-sig", "quotechar": '"'}
    readers = {
        ".npy": lambda: np.load(path),
        ".npz": lambda: sp.load_npz(path),
        ".mtx": lambda: scipy.io.mmread(path, spmatrix=False),
        ".csv": lambda: np.loadtxt(path, delimiter=delimiter, comments=None, **text),
        ".txt": lambda: np.loadtxt(path, **text),
    }
    suffix = path.suffix.lower()
    if suffix not in readers:
        sys.exit(f"Cannot read {path}: its suffix must be one of {', '.join(readers)}.")
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):  # an empty file
            return readers[suffix]()
    except (OSError, EOFError, BadZipFile, UserWarning) as error:
        sys.exit(f"Cannot read {path}: {error}")
    except ValueError as error:
        sys.exit(f"Cannot read {path}: {error} (See --help for formats, headers and delimiters.)")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("X", type=Path)
parser.add_argument("y", type=Path)
parser.add_argument("folder", type=Path, nargs="?", default=Path())
parser.add_argument("--header-lines", type=int, default=0, help="lines to skip in each text file")
parser.add_argument("--delimiter", default=",", help="between the values of a .csv file")
parser.add_argument("--columns", type=int, default=1, help="how many problems y holds (default 1)")
parser.add_argument("--loss", default="semilog", help="poisson for counts, squared, ...")
parser.add_argument("--noise-floor", type=float, help="errors count as absolute below this y")
parser.add_argument("--invalid", default="raise", help="omit: drop the rows that nothing can fit")
args = parser.parse_args()

X, y = (read(path, args.header_lines, args.delimiter) for path in (args.X, args.y))
y = y.toarray() if sp.issparse(y) else y
# Decimal commas or a column of row numbers would otherwise pass for a second problem.
if y.ndim == 2 and y.shape[1] != args.columns:
    sys.exit(
        f"{args.y} has {y.shape[1]} columns, but {args.columns} was expected. Remove any row "
        f"labels and decimal commas or, if each column is a problem, pass --columns {y.shape[1]}."
    )
if y.ndim == 2 and args.columns == 1:
    y = y[:, 0]
try:
    result = semilog.solve(X, y, loss=args.loss, noise_floor=args.noise_floor, invalid=args.invalid)
except (TypeError, ValueError) as error:
    sys.exit(f"Cannot fit {args.y} to {args.X}: {error}")

print(f"X has {X.shape[0]} rows and {X.shape[1]} columns.\n{result}")
args.folder.mkdir(parents=True, exist_ok=True)
np.savetxt(args.folder / "theta.csv", result.theta, fmt="%.17g", delimiter=",")
print(f"Saved {args.folder / 'theta.csv'}")
if not np.all(result.converged):
    sys.exit("The solve did not converge.")
