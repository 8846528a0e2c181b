"""What a stage's throughput comes to per GPU and in money."""

from infercheck.load.stats.summary import ratio
from infercheck.results.load import StageResult


def add_cost(stage: StageResult, gpus: float | None, gpu_hour_price: float | None) -> None:
    """The whole price is put on the output tokens of successful requests, so failures make them dearer."""
    if gpus and stage.output_tokens_per_s is not None:
        stage.output_tokens_per_s_per_gpu = ratio(stage.output_tokens_per_s, gpus)
        if gpu_hour_price:
            millions_per_hour = stage.output_tokens_per_s * 3600 / 1e6
            stage.cost_per_million_output_tokens = ratio(gpus * gpu_hour_price, millions_per_hour)
