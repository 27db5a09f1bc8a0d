"""What the conformance tests leave out: the rest of the names, and the examples in the guides."""

import copy
import pickle

import numpy as np
import pytest
from scipy import special

import tapec
from tapec import tf

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]], np.float32)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (tf.nn.softplus, np.log1p(np.exp(X))),
        (tf.nn.sigmoid, special.expit(X)),
        (tf.nn.elu, np.where(X > 0, X, np.expm1(X))),
        (tf.nn.log_softmax, special.log_softmax(X, -1)),
        (lambda x: tf.reduce_logsumexp(x, 0), special.logsumexp(X, 0)),
        (
            lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits([2, 0], x),
            -special.log_softmax(X, -1)[[0, 1], [2, 0]],
        ),
        (lambda x: tf.divide(tf.subtract(1, x), tf.pow(x, 2)), (1 - X) / X**2),
        (lambda x: tf.reduce_min(x, [1], keepdims=True), X.min(1, keepdims=True)),
        (lambda x: tf.matmul(x, x, transpose_b=True), X @ X.T),
        (lambda x: tf.einsum("ij,ij->j", x, x), (X * X).sum(0)),
        (lambda x: tf.linalg.solve(x[:, :2], x), np.linalg.solve(X[:, :2], X)),
        (lambda x: tf.clip_by_norm(x, 0.5), 0.5 * X / np.linalg.norm(X)),
        (lambda x: tf.split(x, [1, -1], 1)[1], X[:, 1:]),
        (lambda x: tf.linspace(x[0, 0], 1.5, 3), [0.5, 1.0, 1.5]),
        (lambda x: tf.fill([2], x[0, 2]) + tf.add_n(tf.unstack(x, axis=1)), 2 + X.sum(1)),
        (lambda x: np.ones(3) * x - tf.ones_like(x), X - 1),
    ],
)
def test_values_are_float32_and_gradients_match_differences(function, expected):
    x = tf.Variable(X)
    with tf.GradientTape() as tape:
        y = function(x)
        total = tf.reduce_sum(y * y)
    assert type(y) is tf.Tensor and y.dtype == tf.float32
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)

    def plain(point):
        return np.sum(function(tf.constant(point, tf.float64)).numpy() ** 2)

    slopes = [
        (plain(X + step) - plain(X - step)) / 2e-6 for step in 1e-6 * np.eye(6).reshape(6, 2, 3)
    ]
    np.testing.assert_allclose(np.ravel(tape.gradient(total, x)), slopes, rtol=1e-4, atol=1e-4)


def test_the_guides_sigmoid_plot():
    x = tf.linspace(-10.0, 10.0, 200 + 1)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.nn.sigmoid(x)
    np.testing.assert_allclose(tape.gradient(y, x), y * (1 - y), atol=1e-6)


def test_the_guides_hessian_of_a_layer():
    x = tf.random.normal([7, 5], seed=0)
    first = tf.keras.layers.Dense(8, activation=tf.nn.relu)
    model = tf.keras.Sequential([first, tf.keras.layers.Dense(6, activation="tanh")])
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            loss = tf.reduce_mean(model(x) ** 2)
        g = inner.gradient(loss, first.kernel)
    count = tf.reduce_prod(first.kernel.shape)
    hessian = tf.reshape(outer.jacobian(g, first.kernel), [count, count])
    assert hessian.shape.as_list() == [40, 40] and np.any(hessian)
    np.testing.assert_allclose(hessian, tf.transpose(hessian), atol=1e-6)
    assert [v.name for v in model.trainable_variables] == ["kernel", "bias"] * 2


def test_text_is_tensorflows():
    x = tf.Variable([1.0, 2.5], name="x")
    assert str(x * 2) == "tf.Tensor([2. 5.], shape=(2,), dtype=float32)"
    assert repr(x[0]) == "<tf.Tensor: shape=(), dtype=float32, numpy=1.0>"
    assert repr(x).startswith("<tf.Variable 'x:0' shape=(2,) dtype=float32, numpy=array([1. , 2.5]")


def test_a_registered_gradient_is_used(monkeypatch):
    monkeypatch.setitem(tf.gradients._registered, "AdjustSaturation", None)
    tf.RegisterGradient("AdjustSaturation")(lambda op, g: (g * op.inputs[1], None))
    image = tf.Variable([[[0.2, 0.4, 0.6]]])
    with tf.GradientTape() as tape:
        faded = tf.image.adjust_saturation(image, 0.25)
    np.testing.assert_array_equal(tape.gradient(faded, image), [[[0.25] * 3]])


def test_function_and_eager_execution_change_nothing():
    tf.enable_eager_execution()
    assert tf.function(tf.square)(3.0) == tf.function(jit_compile=True)(tf.square)(3.0) == 9.0


@pytest.mark.parametrize("module", [tf, tf.nn, tf.math, tf.keras, tf.keras.layers, tf.image])
def test_a_missing_name_says_so(module):
    with pytest.raises(AttributeError, match="not all of TensorFlow"):
        module.conv3d  # noqa: B018


def test_the_operations_work_under_a_transform():
    gradient = tapec.grad(lambda x: tf.reduce_sum(tf.nn.relu(x) * tf.constant(X)))(X)
    np.testing.assert_array_equal(gradient, np.maximum(X, 0))


def test_a_variable_is_copied_and_pickled_whole():
    variable = tf.Variable(2.0, False, name="w", dtype=tf.float64)
    for twin in copy.copy(variable), pickle.loads(pickle.dumps(variable)):
        assert (twin.numpy(), twin.trainable, twin.name) == (2.0, False, "w:0")
        assert twin.dtype == tf.float64
    with pytest.raises(tapec.OptionError, match="by keyword"):
        tf.Variable(2.0, False, "w", tf.float64)
