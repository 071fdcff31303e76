from dataclasses import replace
from upn512.engine.media import MEDIA, assumed

worn = replace(MEDIA["lpo"], raw_ber=assumed(1e-3, "a dirty connector"))
