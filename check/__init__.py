"""The consistency checker: run a function in every lane, and name the op where they differ."""

from twinstep.check.cases.custom import cases_for
from twinstep.check.comparison import assert_consistent, compare
from twinstep.check.op_test import (
    OpTest,
    convert_float_to_uint16,
    convert_uint16_to_float,
    skip_check_grad_ci,
)
from twinstep.check.report import InconsistencyError, Report

__all__ = [
    "InconsistencyError",
    "OpTest",
    "Report",
    "assert_consistent",
    "cases_for",
    "compare",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "skip_check_grad_ci",
]
