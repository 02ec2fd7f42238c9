"""Count and measure the cells in a series of microscope images."""

import numpy as np
from scipy import ndimage
from skimage import exposure, filters, measure, morphology, segmentation

IMAGES, SIDE = 3, 1024

rng = np.random.default_rng(6)
cells = area = 0
for _ in range(IMAGES):
    image = filters.gaussian(rng.random((SIDE, SIDE)), 6) + rng.normal(0, 0.01, (SIDE, SIDE))
    image = filters.gaussian(exposure.equalize_adapthist(exposure.rescale_intensity(image)), 2)
    mask = morphology.opening(image > filters.threshold_otsu(image), morphology.disk(2))
    distance = ndimage.distance_transform_edt(mask)
    labels = segmentation.watershed(filters.sobel(image), measure.label(distance > 6), mask=mask)
    table = measure.regionprops_table(labels, image, ["area", "intensity_mean"])
    cells += len(table["area"])
    area += table["area"].sum()
print(cells, area)
