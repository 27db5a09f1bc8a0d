"""The clear-sky yield of a fixed array, against its tilt and azimuth."""

import numpy as np
import pandas as pd
import pvlib

TIMES = pd.date_range("2021-06-01 07:00", periods=48, freq="15min", tz="UTC")
SUN = pvlib.solarposition.get_solarposition(TIMES, 48.0, 8.0)
DNI = pd.Series(np.linspace(500.0, 850.0, 48), TIMES)
DHI, GHI = 0.12 * DNI, 0.12 * DNI + DNI * np.cos(np.radians(SUN.zenith))


def loss(tilt, azimuth):
    light = pvlib.irradiance.get_total_irradiance(
        tilt, azimuth, SUN.apparent_zenith, SUN.azimuth, DNI, GHI, DHI
    )
    cell = pvlib.temperature.faiman(light["poa_global"], 20.0)
    return pvlib.pvsystem.pvwatts_dc(light["poa_global"], cell, 300.0, -0.004).sum()


def make_args():
    return 32.0, 170.0


WRT = (0, 1)
