"""Lower `dot`: choose which operand supplies the rows and which the vectors."""

from twinstep.compiler.contraction.addressing import Axes, permuted
from twinstep.compiler.contraction.interface import Epilogue, Operand
from twinstep.compiler.contraction.planner import Planner
from twinstep.compiler.contraction.product import Product, map_operands

_FEW_COLUMNS = 4


def lower_dot(planner: Planner, left: Operand, right: Operand, epilogue: Epilogue) -> None:
    """Add the calls of [batch..., m, k] x [batch..., k, n]."""
    rank, panels = len(left.shape), planner.panels
    if _is_better_transposed(left, right, epilogue.writes[0]):
        order = [*range(rank - 2), rank - 1, rank - 2]
        left, right, panels = permuted(right, order), permuted(left, order), None
        epilogue = map_operands(epilogue, lambda operand: permuted(operand, order))
    # Inner batch axes along which the right operand repeats are just more rows.
    batch_rank = rank - 2
    while batch_rank and Axes.of(right, [batch_rank - 1]).strides in ((), (0,)):
        batch_rank -= 1
    right = permuted(right, [*range(batch_rank), rank - 2, rank - 1])
    planner.multiply(Product(left, right, epilogue, batch_rank, rank - 1 - batch_rank), panels)


def _is_better_transposed(left: Operand, right: Operand, result: Operand) -> bool:
    rows, (depth, columns) = left.shape[-2], right.shape[-2:]
    if columns <= _FEW_COLUMNS and rows > columns:
        # The columns would leave most lanes empty. A short sum does not repay a strided result.
        return 1 in left.strides[-2:] and (columns == 1 or depth >= 32)
    return result.strides[-2] == 1 != result.strides[-1] and rows > _FEW_COLUMNS
