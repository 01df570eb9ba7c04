"""A real server on each release's home keeps its routes, pages and Prometheus series."""

import pytest

from tests.release import homes, pins, wire


# One test, since a second could go to another worker, which would start the services again.
@pytest.mark.parametrize("release", homes.RELEASES, ids=lambda release: release.name)
def test_routes_metrics_and_series(release, tmp_path):
    series = homes.read_json(release / "expected.json")["series"]
    with homes.real_server(release, tmp_path) as server:
        # A series whose `grid` label moves loses its history in Prometheus, and its pin.
        series_now = wire.series(server)
        routes, metrics = wire.routes(server), wire.metrics(server)
    faults = [
        *(f"series {it}: moved" for it in series if series_now.get(it) != series[it]),
        *(f"route {it}: is gone" for it in pins.read("routes") if it not in routes),
    ]
    # The runs of an older release lack the figures that were added since.
    if release == homes.RELEASES[-1]:
        faults += wire.metric_breaks(pins.read("metrics"), metrics)
    assert faults == []
