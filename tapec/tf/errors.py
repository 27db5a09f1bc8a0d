"""`tf.errors`."""

from tapec.tf.namespaces import refusing
from tapec.tf.tensors import InvalidArgumentError

__all__ = ["InvalidArgumentError"]
__getattr__ = refusing(__name__)
