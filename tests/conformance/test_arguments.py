"""Each argument is in TensorFlow's position, under TensorFlow's name, and has its effect."""

import numpy as np
import pytest

A = np.array([[2.0, 1.0], [0.0, 3.0]], np.float32)
Z = (A + 1j * A.T).astype(np.complex64)
H = Z.conj().T
CUBE = np.arange(12, dtype=np.float32).reshape(2, 2, 3)

CALLS = {
    "exclusive": (lambda tf: tf.cumsum([1.0, 2.0, 3.0], 0, True), [0, 1, 3]),
    "reverse": (lambda tf: tf.cumsum(A, -1, False, True), [[3, 1], [3, 3]]),
    "both": (lambda tf: tf.cumsum(A, 1, True, True, "sums"), [[1, 0], [3, 0]]),
    "inv": (lambda tf: tf.linalg.inv(Z, True), np.linalg.inv(H)),
    "solve": (lambda tf: tf.linalg.solve(Z, Z, True), np.linalg.solve(H, Z)),
    "adjoint_a": (lambda tf: tf.matmul(Z, Z, False, True, True), H @ Z.T),
    "adjoint_b": (lambda tf: tf.matmul(Z, Z, False, False, False, True), Z @ H),
    "matvec": (lambda tf: tf.linalg.matvec(Z, Z[0], False, True), H @ Z[0]),
    "diag_part": (lambda tf: tf.linalg.diag_part(A, "above", 1), [1]),
    "norm": (lambda tf: tf.norm(A, 1, 0, True, "sums"), [[2, 4]]),
    "einsum": (lambda tf: tf.einsum("ij->i", A, name="sums"), [3, 3]),
    "atan2": (lambda tf: tf.atan2(x=-1.0, y=0.0), np.pi),
    "imag": (lambda tf: tf.math.imag(input=Z), A.T),
    "softplus": (lambda tf: tf.nn.softplus(features=0.0), np.log(2)),
    "eye": (lambda tf: tf.eye(1, 2, [2]), [[[1, 0]]] * 2),
    "on_value": (lambda tf: tf.one_hot([1, -1], 2, 5.0), [[0, 5], [0, 0]]),
    "one_hot": (lambda tf: tf.one_hot([0, 1, 1], 2, 7, -1, 0), [[7, -1, -1], [-1, 7, 7]]),
    "gather": (lambda tf: tf.gather(A, [1], None, 1), [[1], [3]]),
    "validate_indices": (lambda tf: tf.gather(A, [1], 1), [[0, 3]]),
    "batch_dims": (lambda tf: tf.gather(CUBE, [[2], [0]], None, 2, 1), [[[2], [5]], [[6], [9]]]),
    "batch axis": (lambda tf: tf.gather(A, [1, 0], batch_dims=1), [1, 0]),
    "split": (lambda tf: tf.split(CUBE, [-1, 1], 2, 2)[1], CUBE[..., 2:]),
    "one part": (lambda tf: tf.split(A, [2], 1)[0], A),
    "squeeze": (lambda tf: tf.squeeze(A[None], []), A),
    "out_type": (lambda tf: tf.shape(A, None), [2, 2]),
    "assign": (lambda tf: tf.Variable(1.0).assign_add(2.0, True, "step", True), 3),
}


@pytest.mark.parametrize("name", CALLS)
def test_values(tf, check, name):
    call, expected = CALLS[name]
    check(call(tf), expected)


def test_dtypes(tf):
    assert tf.one_hot([0], 2).dtype == tf.float32
    assert tf.one_hot([0], 2, 3).dtype == tf.int32
    assert tf.one_hot([0], 2, None, None, None, tf.float64).dtype == tf.float64
    assert tf.eye(2, 2, None, tf.float64).dtype == tf.float64
    assert tf.convert_to_tensor(1, None, tf.float64).dtype == tf.float64
    assert tf.convert_to_tensor(1.5, None, tf.int32).dtype == tf.float32
    assert tf.convert_to_tensor(tf.constant(1.0), None, tf.float64).dtype == tf.float32
    variable = tf.Variable(1.0, None, True, None, "w", None, tf.float64)
    assert (variable.trainable, variable.name, variable.dtype) == (True, "w:0", tf.float64)


def test_gradients(tf, check):
    x = tf.Variable(A)
    with tf.GradientTape(persistent=True) as tape:
        sums = tf.cumsum(x, 1, True, True) * [[1.0, 10.0]]
        picked = tf.gather(x, [1, 0], batch_dims=1)
        product = tf.matmul(x, A, False, False, True)
    check(tape.gradient(sums, x), [[0, 1], [0, 1]])
    check(tf.convert_to_tensor(tape.gradient(picked, x)), [[0, 1], [1, 0]])
    check(tape.gradient(product, x), [[3, 3], [3, 3]])


@pytest.mark.parametrize(
    "call",
    [
        lambda tf: tf.matmul(A, A, True, False, True),
        lambda tf: tf.unstack(A, 3),
        lambda tf: tf.split(CUBE, [1, 1], 2),
        lambda tf: tf.gather(CUBE, [[0]] * 3, None, 1, 1),
    ],
)
def test_arguments_that_contradict_each_other(tf, call):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError)):
        call(tf)


def test_a_name_where_a_switch_belongs(tf):
    with pytest.raises(TypeError, match="exclusive"):
        tf.cumsum(A, 0, "sums")


def test_layers_that_are_not_trainable(tf):
    dense = tf.keras.layers.Dense
    frozen = tf.keras.Sequential([dense(1)], False)
    model = tf.keras.Sequential([dense(2, trainable=False), dense(1)])
    frozen(A), model(A)
    assert (len(frozen.trainable_variables), len(model.trainable_variables)) == (0, 2)
    model.trainable = False
    assert model.trainable_variables == []
    model.trainable = True
    assert len(model.trainable_variables) == 4


def test_an_operations_seed_starts_a_sequence(tf):
    def draws():
        tf.random.set_seed(0)
        return [float(tf.random.normal([], 0.0, 1.0, tf.float32, 7)) for _ in range(2)]

    first, second = draws()
    assert first != second
    assert draws() == [first, second]
