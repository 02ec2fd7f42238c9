"""Four years of daily temperatures on a grid: anomalies, their trend, and hot spells."""

import numpy as np
import xarray as xr

days = xr.date_range("2020-01-01", "2023-12-31")
latitude, longitude = np.linspace(-88, 88, 72), np.linspace(0, 357, 120)
noise = np.random.default_rng(5).normal(0, 3, (len(days), len(latitude), len(longitude)))
air = xr.DataArray(noise.astype("f4"), {"time": days, "lat": latitude, "lon": longitude})
weights = np.cos(np.deg2rad(air.lat))
air = air + 30 * weights + 8 * np.sin(air.time.dt.dayofyear / 58)

months = air.groupby("time.month")
anomaly = (months - months.mean()).groupby("time.month") / months.std()
hot = anomaly.rolling(time=5).mean() > 1
spells = hot.resample(time="YS").sum().weighted(weights).mean(["lat", "lon"])
spread = anomaly.coarsen(lat=4, lon=4).mean().quantile(0.9, "time")
print(f"{float(spells.sum()):.1f} {float(spread.mean()):.3f}")
