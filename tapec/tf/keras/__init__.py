"""`tf.keras`: dense layers, alone or in a row."""

from tapec.tf.keras import layers
from tapec.tf.keras.layers import Sequential
from tapec.tf.namespaces import refusing

__all__ = ["Sequential", "layers"]
__getattr__ = refusing(__name__)
