"""Height left after a capsule's fall through the standard atmosphere, against its drag area."""

from ambiance import Atmosphere


def loss(area, start_km):
    height, speed = 1000 * start_km, 50.0
    for _ in range(20):
        air = Atmosphere(height)
        speed += 0.5 * (air.grav_accel[0] - 0.5 * air.density[0] * speed**2 * area / 900)
        height -= 0.5 * speed
    return height


def make_args():
    return 4.0, 9.0


WRT = (0, 1)
