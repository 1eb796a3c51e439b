"""The values that Lockstep reads from a model's folder."""

import subprocess
from collections import namedtuple

import numpy
from paths import tool

Part = namedtuple("Part", "values held_bytes")


def _run(folder, *arguments):
    command = [tool("model_values"), folder, *arguments]
    return subprocess.run(command, capture_output=True, timeout=120, check=False)


def read(folder, *arguments):
    """Each part by its label. The arguments are a --quantization, and then "dummy"."""
    result = _run(folder, *arguments)
    assert result.returncode == 0, result.stderr.decode()
    parts, start = {}, 0
    while start < len(result.stdout):
        end = result.stdout.index(b"\n", start) + 1
        label, rows, columns, held_bytes = result.stdout[start:end].decode().rsplit(maxsplit=3)
        values = numpy.frombuffer(result.stdout, numpy.float32, int(rows) * int(columns), end)
        parts[label] = Part(values.reshape(int(rows), -1), int(held_bytes))
        start = end + values.nbytes
    return parts


def refusal(folder, *arguments):
    result = _run(folder, *arguments)
    assert result.returncode == 3, result.stderr.decode()
    return result.stderr.decode()


def assert_same(folder, reference):
    """But for the last bits, since a global scale can be applied in more than one order."""
    parts, expected = read(folder), read(reference)
    assert parts.keys() == expected.keys()
    for label, part in parts.items():
        numpy.testing.assert_allclose(
            part.values, expected[label].values, rtol=4e-7, equal_nan=False, err_msg=label
        )
    return parts
