"""The two files of a saved Program: `PREFIX.json` and `PREFIX.<digest>.safetensors`.

The weights are named after their content and written first, so replacing the JSON switches from
the whole old model to the whole new one.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, TypeAlias, get_args

import numpy as np

from twinstep.framework.context import Context, using
from twinstep.framework.dtypes import Array, as_dtype
from twinstep.framework.errors import op_error
from twinstep.framework.types import type_of
from twinstep.serialization.atomic import atomic_write
from twinstep.static import nest
from twinstep.static.saved.decoding import Decoder, expect
from twinstep.static.saved.encoding import Encoder
from twinstep.static.saved.model import Model, Role, Weight

PathLike: TypeAlias = str | os.PathLike[str]

FORMAT = "twinstep-program"
VERSION = 1
LARGEST_JSON = 256 * 2**20  # about a million instructions
_DIGEST = "[0-9a-f]{16}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _canonical(body: Any) -> bytes:
    return json.dumps(body, separators=(",", ":"), allow_nan=False).encode()


def _json_path(prefix: PathLike) -> Path:
    if not os.path.basename(prefix):
        raise op_error(ValueError, "save", f"{os.fspath(prefix)!r} must end in a file name prefix")
    return Path(f"{os.fspath(prefix)}.json")


def _pack(array: Array) -> Array:
    """Return an array as safetensors can hold it, which is without complex128."""
    array = np.array(array, order="C", copy=None)
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def write_model(prefix: PathLike, model: Model) -> None:
    """Write both files, and then remove the weights that an earlier save left."""
    import safetensors.numpy

    path, encoder = _json_path(prefix), Encoder()
    program = encoder.program(model.program)
    arrays = encoder.arrays | {f"weight:{weight.name}": weight.value for weight in model.weights}
    content = safetensors.numpy.save({name: _pack(array) for name, array in arrays.items()})
    body = {
        "weights_digest": _digest(content),
        "dtypes": {name: array.dtype.name for name, array in arrays.items()},
        "feeds": model.feeds,
        "weights": [{"name": w.name, "role": w.role, "updated": w.updated} for w in model.weights],
        "result": model.result,
        "sizes": encoder.sizes,
        "program": program,
    }
    head = {"format": FORMAT, "version": VERSION, "digest": _digest(_canonical(body))}
    text = _canonical(head | {"model": body})
    if len(text) > LARGEST_JSON:
        raise op_error(ValueError, "save", f"the program is over {LARGEST_JSON >> 20} MiB as JSON")
    weights_path = path.with_suffix(f".{body['weights_digest']}.safetensors")
    for target, data in ((weights_path, content), (path, text)):
        with atomic_write(target) as file:
            file.write(data)
    for other in path.parent.iterdir():
        ours = re.fullmatch(rf"{re.escape(path.stem)}\.{_DIGEST}\.safetensors", other.name)
        if ours and other != weights_path:
            other.unlink(missing_ok=True)


def read_model(prefix: PathLike) -> Model:
    """Read and verify both files. Nothing in them is run."""
    path = _json_path(prefix)
    try:
        if path.stat().st_size > LARGEST_JSON:
            raise ValueError(f"it is larger than {LARGEST_JSON >> 20} MiB")
        with using(mode=Context.mode, autocast=None):
            return _verified(path, json.loads(path.read_bytes()))
    except (OSError, MemoryError):
        raise
    except Exception as error:
        cause = str(error) if type(error) is ValueError else f"it is damaged ({error!r})"
        raise op_error(ValueError, "load", f"cannot load {str(path)!r}: {cause}") from error


def _verified(path: Path, document: Any) -> Model:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is not a saved twinstep program")
    if (version := expect(document["version"], int)) != VERSION:
        raise ValueError(f"it has format version {version}; a newer twinstep is needed to read it")
    body = document["model"]
    if _digest(_canonical(body)) != document["digest"]:
        raise ValueError("it is damaged: its content does not match its digest")
    arrays = _read_arrays(path, body["weights_digest"], body["dtypes"])
    program = Decoder(body["sizes"], arrays, str(path)).program(body["program"])
    feeds = [expect(name, str) for name in body["feeds"]]
    weights = [
        Weight(
            entry["name"],
            arrays[f"weight:{entry['name']}"],
            entry["role"],
            expect(entry["updated"], bool),
        )
        for entry in body["weights"]
    ]
    for var, weight in zip(program.inputs[len(feeds) :], weights, strict=True):
        if var.type is not type_of(weight.value) or weight.role not in get_args(Role):
            raise ValueError(f"the weight {weight.name!r} is not a {var.type} of a known role")
    results = iter(program.outputs[: len(program.outputs) - sum(w.updated for w in weights)])
    nest.rebuild(body["result"], results)
    if next(results, None) is not None or len(feeds) + len(weights) != len(program.inputs):
        raise ValueError("it is damaged: the inputs or the results do not match the program")
    return Model(program, feeds, weights, body["result"])


def _read_arrays(path: Path, digest: str, dtypes: dict[str, str]) -> dict[str, Array]:
    import safetensors

    if not re.fullmatch(_DIGEST, digest):
        raise ValueError("it is damaged: the weights' digest is malformed")
    weights_path = path.with_suffix(f".{digest}.safetensors")
    content = weights_path.read_bytes()
    if _digest(content) != digest:
        raise ValueError(f"{weights_path.name!r} is damaged: it does not match its digest")
    arrays = {}
    for name, entry in safetensors.deserialize(content):  # type: ignore[no-untyped-call]
        dtype = as_dtype(dtypes[name])
        shape = entry["shape"][:-1] if dtype.kind == "c" else entry["shape"]
        flat = np.frombuffer(entry["data"], np.uint8 if dtype.kind == "b" else dtype.numpy)
        arrays[name] = flat.astype(dtype.numpy).reshape(shape)
    return arrays
