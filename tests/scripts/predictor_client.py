"""Uses the predictor of support/factories/predictors.py as an application would, and prints its imports."""

import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from adopted import load_predictor

expected = dict(np.load(sys.argv[1]))
ids, features = expected["ids"], expected["features"]
assert_raises = unittest.TestCase().assertRaisesRegex


def assert_rows(output, rows):
    logits, details = output
    tolerances = {"rtol": 1e-4, "atol": 1e-5}
    assert (logits.dtype, details["ids"].dtype, details["bias"].shape) == (np.float32, np.int64, ())
    assert (logits.shape, list(details)) == (expected["logits"][rows].shape, ["hidden", "ids", "bias"])
    np.testing.assert_allclose(output.logits, expected["logits"][rows], **tolerances)
    np.testing.assert_allclose(details["hidden"], expected["hidden"][:, rows], **tolerances)
    np.testing.assert_allclose(details["bias"], expected["bias"], **tolerances)
    np.testing.assert_array_equal(details["ids"], ids[rows] + 1)


np.random.seed(1)
process_state = Path.cwd(), sys.argv.copy()
predict = load_predictor()
assert process_state == (Path.cwd(), sys.argv)
assert "jax" in sys.modules or np.random.rand() == np.random.RandomState(1).rand()  # JAX's import samples

# All are compared after the last call, which must not have overwritten an earlier result.
slices = [slice(4), slice(4, 8), slice(1), slice(0), slice(45), slice(6, None, -1)]
with ThreadPoolExecutor(2) as executor:
    if is_thread_bound := "megengine" in sys.modules:
        with assert_raises(RuntimeError, "runs only on the thread"):
            executor.submit(predict, ids, features).result()
    map_calls = map if is_thread_bound else executor.map
    outputs = list(map_calls(lambda rows: predict(ids[rows], features[rows]), slices))
for output, rows in zip(outputs, slices, strict=True):
    assert_rows(output, rows)
assert_rows(predict(features=features.astype("float64"), ids=ids.tolist(), scale=1.0), slice(45))

for invalid_id in (11, -1, 2**32):
    with assert_raises((ValueError, IndexError), "out of range"):
        predict(np.full((5, 3), invalid_id), features[:5])
with assert_raises(TypeError, "built for scale=1.0"):
    predict(ids, features, scale=2.0)
with assert_raises((ValueError, RuntimeError), "no program takes|must match"):
    predict(ids, features[:, :5])
assert_rows(predict(ids, features), slice(45))

if torch := sys.modules.get("torch"):
    logits = predict(torch.from_numpy(ids).int(), torch.from_numpy(features).requires_grad_()).logits
    torch.testing.assert_close(logits, torch.from_numpy(expected["logits"]), rtol=1e-4, atol=1e-5)
print(*{name.partition(".")[0] for name in sys.modules})
