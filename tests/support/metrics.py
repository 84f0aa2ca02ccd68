"""Reads /metrics as Prometheus does."""

from prometheus_client.parser import text_string_to_metric_families


def scrape(web):
    """Each sample's name, without the prefix, gives its labels and values."""
    response = web.get("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = {}
    for family in text_string_to_metric_families(response.body.decode()):
        for sample in family.samples:
            name = sample.name.removeprefix("tensord_")
            samples.setdefault(name, []).append((sample.labels, sample.value))
    return samples


def total(samples, name, **labels):
    return sum(value for has, value in samples[name] if labels.items() <= has.items())
