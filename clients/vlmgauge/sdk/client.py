"""The blocking client."""

import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self, TypeAlias, Unpack

from google.protobuf.message import Message

from vlmgauge.comparison import compare
from vlmgauge.core.cells import Cell
from vlmgauge.core.errors import AuthenticationError, InputError, StateError, UnavailableError
from vlmgauge.core.forecasts import Forecast
from vlmgauge.core.housekeeping import PruneReport
from vlmgauge.core.items import Item
from vlmgauge.core.judges import JudgedRationale, Ratings, Rationale
from vlmgauge.core.monitors import Monitor, Publication, line_of
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.records import validate
from vlmgauge.core.runs import Baseline, Promotion, Run
from vlmgauge.core.scorers import SCORERS
from vlmgauge.core.single_image import ImageReply, ImageScore
from vlmgauge.core.specs import Gate, RunSpec
from vlmgauge.core.verdicts import Comparison, Leaderboard, Policy
from vlmgauge.curation.selecting.records import Benchmark
from vlmgauge.curation.teaching.report import RationaleReport
from vlmgauge.curation.training.failures import Failures
from vlmgauge.datasets import ReadOptions, StoredDataset
from vlmgauge.judging.check import JudgeCheck
from vlmgauge.judging.sheet import Sheet
from vlmgauge.predictions import Predictions, read_predictions, write_predictions
from vlmgauge.report.exhibits import Exhibit, Shot, Source
from vlmgauge.report.writing import labelled, save, stored_result, subject_of
from vlmgauge.sdk.checkpoints import prune_checkpoints, send_checkpoint, with_uploads
from vlmgauge.sdk.connection import Connection
from vlmgauge.sdk.failures import export_failures
from vlmgauge.sdk.housekeeping import PruneOptions, prune
from vlmgauge.sdk.judging import JudgeOptions, check_judges, judge
from vlmgauge.sdk.options import RunOptions, checkpoint_name, open_spec
from vlmgauge.sdk.run_dataset import DatasetSource, upload, with_dataset
from vlmgauge.sdk.sampling import sample
from vlmgauge.sdk.selecting import SelectOptions, select
from vlmgauge.sdk.single_image import (
    CorruptOptions,
    GenerateOptions,
    ImageSource,
    ScoreOptions,
    corrupt_each,
    generate,
    score,
)
from vlmgauge.sdk.stored_items import get_dataset, get_exhibits, list_items
from vlmgauge.sdk.teaching import RationaleOptions, write_rationales
from vlmgauge.sdk.transport import Transport, each_page
from vlmgauge.sdk.uploads import send_run
from vlmgauge.v1 import comparison_pb2, monitoring_pb2, run_pb2
from vlmgauge.v1 import evaluator_pb2 as api
from vlmgauge.wire.messages import from_message, to_message

PathLike: TypeAlias = str | os.PathLike[str]

_RECONNECT_PAUSE_SECONDS = 0.5


class Client:
    """Talks to an evaluator.

    Args:
        address: `HOST:PORT` for gRPC, or a URL for HTTP. Without one, the client starts the
            services on this machine at its first call, and stops them when it is closed.
        timeout: Bounds each call, in seconds.
        reconnect_seconds: How long `watch` waits for a server that has gone away to come back.
        token: For a server that has tokens. By default, VLMGAUGE_TOKEN.
        tls_ca: The PEM file of the authority to trust. By default, VLMGAUGE_TLS_CA.
        plugins: Files or modules to load here, and in the services that it starts.

    Examples:
        >>> with vlmgauge.Client("127.0.0.1:7400") as client:
        ...     run = client.run("./candidate", "questions.jsonl", corruptions="fog")
    """

    _embedded_services: tuple[str, ...] = ()

    def __init__(
        self,
        address: str | Transport | None = None,
        *,
        timeout: float = 600.0,
        reconnect_seconds: float = 120.0,
        token: str | None = None,
        tls_ca: PathLike | None = None,
        plugins: Sequence[PathLike] = (),
    ) -> None:
        self._reconnect_seconds = reconnect_seconds
        self._connection = Connection(
            address, timeout, self._embedded_services, token, tls_ca, plugins
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection, and stop any services that the client started.

        Examples:
            >>> client.close()
        """
        self._connection.close()

    def upload_dataset(
        self, source: DatasetSource, read_options: ReadOptions | None = None
    ) -> StoredDataset:
        """Read a dataset here, and send its items and those images that the server lacks.

        Examples:
            >>> dataset = client.upload_dataset("questions.jsonl")
            >>> runs = [client.run(model, dataset) for model in ("./a", "./b")]
        """
        return upload(self._connection, source, read_options)

    def get_dataset(self, dataset_id: str) -> StoredDataset:
        """A stored dataset's name, size and notes from its reading.

        Examples:
            >>> client.get_dataset(run.spec.dataset).name
        """
        return get_dataset(self._transport, dataset_id)

    def upload_checkpoint(self, folder: PathLike) -> str:
        """Send the files that the server lacks, and give the name by which runs know them.

        Examples:
            >>> client.run(client.upload_checkpoint("./candidate"), "questions.jsonl")
        """
        return send_checkpoint(self._transport, Path(folder))

    def prune_checkpoints(self, unused_days: float) -> int:
        """Remove uploads that nobody has sent or run for that long, and say how many.

        Examples:
            >>> client.prune_checkpoints(unused_days=30)
        """
        return prune_checkpoints(self._transport, unused_days)

    def create_run(
        self,
        model: PathLike,
        dataset: DatasetSource | StoredDataset,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Start a run, uploading its dataset if need be, and return without waiting for it.

        Args:
            model: A hub name, a folder, or a model at an endpoint as `https://HOST/v1#MODEL`.
            dataset: A file, folder, zip or hub name, some `Example`s, or an uploaded dataset.
            options: What to run, such as `corruptions`, `severities` and `limit`: see `RunOptions`.

        Examples:
            >>> run = client.create_run("./candidate", "val.jsonl", corruptions="fog,snow")
        """
        return self._create(open_spec(model, options), dataset, options)

    def watch(self, run_id: str) -> Generator[Run]:
        """Yield the run as it changes, and last of all as it ended, whether well or not.

        Examples:
            >>> for run in client.watch(run.id):
            ...     print(run.summary.cells.done, run.activity)
        """
        request = api.WatchRunRequest(id=run_id)
        last_heard: float | None = None
        while True:
            try:
                events = self._transport.receive("WatchRun", request, api.WatchRunResponse)
                with closing(events):
                    for event in events:
                        yield from_message(event.run, Run)
                        if event.last:
                            return
                        last_heard = time.monotonic()
                raise UnavailableError(f"The stream of run {run_id} was cut before its end.")
            except UnavailableError:
                if last_heard is None or time.monotonic() - last_heard > self._reconnect_seconds:
                    raise
                time.sleep(_RECONNECT_PAUSE_SECONDS)

    def wait(self, run_id: str) -> Run:
        """Wait for a run to end. Raises if it failed, was cancelled or is incomplete.

        Examples:
            >>> client.wait(run.id).summary.metrics["ras"].value
        """
        run = deque(self.watch(run_id), maxlen=1)[0]
        run.raise_for_state()
        return run

    def run(
        self,
        model: PathLike,
        dataset: DatasetSource | StoredDataset,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Score a checkpoint, and wait for the result. It takes what `create_run` does.

        Examples:
            >>> client.run("./candidate", "val.jsonl", limit=50).summary.metrics["ras"]
        """
        return self.wait(self.create_run(model, dataset, **options).id)

    def create_gate(
        self,
        baseline: PathLike,
        model: PathLike,
        dataset: DatasetSource | StoredDataset,
        *,
        policy: Policy | None = None,
        early_stop: bool = False,
        baseline_revision: str = "",
        baseline_answer_prefix: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Start a run that ends with a verdict in its `comparison`.

        Args:
            baseline: An exported file, the name of a baseline, a run's id or a checkpoint.
            model: The candidate.
            dataset: As for `create_run`.
            policy: The rules, in place of the default ones.
            early_stop: Sample the grid, and stop once the verdict on the whole of it is settled.
            baseline_revision: For a baseline that is a hub checkpoint.
            baseline_answer_prefix: For a baseline checkpoint with a prefix of its own.
            options: What to run, such as `corruptions`, `severities` and `limit`: see `RunOptions`.

        Examples:
            >>> gate = client.create_gate("shipped", "./candidate", "val.jsonl", early_stop=True)
            >>> client.wait(gate.id).comparison.assert_passed()
        """
        spec = open_spec(model, options)
        gate = self._gate(
            baseline, policy, early_stop, baseline_revision, baseline_answer_prefix, spec.scorer
        )
        return self._create(spec.model_copy(update={"gate": gate}), dataset, options)

    def dry_run(
        self,
        model: PathLike,
        dataset: DatasetSource | StoredDataset,
        *,
        baseline: PathLike | None = None,
        policy: Policy | None = None,
        baseline_revision: str = "",
        baseline_answer_prefix: str | None = None,
        promote_as: str = "",
        progress: Callable[[str], None] | None = None,
        **options: Unpack[RunOptions],
    ) -> Forecast:
        """Check a run, or with `baseline` a gate, and say what it would cost and could show.

        It takes what `create_gate` does, and calls `progress` with what it is doing. It loads the
        checkpoints and times a few cells, but stores no run and no cell. With `promote_as`, it
        checks that the gate could take that name.

        Examples:
            >>> forecast = client.dry_run("./candidate", "val.jsonl", baseline="shipped")
            >>> forecast.seconds, forecast.rules[0].items_needed
        """
        spec = open_spec(model, options)
        if baseline is not None:
            gate = self._gate(
                baseline, policy, False, baseline_revision, baseline_answer_prefix, spec.scorer
            )
            spec = spec.model_copy(update={"gate": gate})
        elif policy or baseline_revision or baseline_answer_prefix is not None:
            raise InputError("A policy and a baseline's options apply to a gate. Give a baseline.")
        spec = with_dataset(self._connection, spec, dataset, options)
        fields = {"spec": with_uploads(self._transport, spec), "promote_as": promote_as}
        request = to_message(fields, api.DryRunRequest)
        with closing(self._transport.receive("DryRun", request, api.DryRunResponse)) as events:
            for event in events:
                if event.HasField("forecast"):
                    return from_message(event.forecast, Forecast)
                if progress:
                    progress(event.activity)
        raise UnavailableError("The stream of the dry run was cut before its end.")

    def get_run(self, run_id: str) -> Run:
        """A run as it is now, by its id or by a baseline's name.

        Examples:
            >>> client.get_run("shipped").state
        """
        return self._run_call("GetRun", api.GetRunRequest(id=run_id))

    def list_runs(self, limit: int | None = None) -> list[Run]:
        """The stored runs, newest first, and without their breakdowns.

        Examples:
            >>> [run.id for run in client.list_runs(limit=10)]
        """
        runs: list[Run] = []
        for page in each_page(
            self._transport, "ListRuns", api.ListRunsRequest(), api.ListRunsResponse
        ):
            runs += [from_message(run, Run) for run in page.runs]
            if limit is not None and len(runs) >= limit:
                break
        return runs[:limit]

    def cancel_run(self, run_id: str) -> Run:
        """Stop a run. It keeps its cells, so `resume_run` can go on from there.

        Examples:
            >>> client.cancel_run(run.id).state
        """
        return self._run_call("CancelRun", api.CancelRunRequest(id=run_id))

    def resume_run(self, run_id: str) -> Run:
        """Continue a run that ended short of its grid, and return without waiting for it.

        Examples:
            >>> client.wait(client.resume_run(run.id).id)
        """
        return self._run_call("ResumeRun", api.ResumeRunRequest(id=run_id))

    def delete_run(self, run_id: str) -> None:
        """Remove a run that has ended, with its cells. The cache keeps their results.

        Examples:
            >>> client.delete_run(run.id)
        """
        self._transport.call("DeleteRun", api.DeleteRunRequest(id=run_id), api.DeleteRunResponse)

    def predictions(self, run_id: str) -> Predictions:
        """The cells of a run that has ended, with its provenance.

        Examples:
            >>> client.predictions(run.id).to_pandas()
        """
        run = self.get_run(run_id)
        if not run.ended:
            raise StateError(f"Run {run.id} is still {run.state}. Wait for it, or cancel it.")
        request = api.ListCellsRequest(id=run.id, page_size=5000)
        pages = each_page(self._transport, "ListCells", request, api.ListCellsResponse)
        cells = [from_message(cell, Cell) for page in pages for cell in page.cells]
        cells.sort(key=lambda cell: cell.key._replace(corruption=cell.corruption or ""))
        return Predictions(cells=cells, provenance=run.provenance, counts=run.summary.cells)

    def export_run(self, run_id: str, path: PathLike) -> None:
        """Write a run as JSON Lines, CSV or Parquet, by the path's suffix.

        Examples:
            >>> client.export_run(run.id, "baseline.jsonl")
        """
        write_predictions(self.predictions(run_id), Path(path))

    def write_report(
        self,
        run_id: str,
        path: PathLike,
        *,
        baseline: str | None = None,
        policy: Policy | None = None,
        early_stop: bool = False,
        seed: int | None = None,
        labels: PathLike | None = None,
        baseline_labels: PathLike | None = None,
    ) -> None:
        """Write a run or a gate as one HTML file. With `baseline`, report their comparison.

        The other keywords are as for `vlmgauge.compare`.

        Examples:
            >>> client.write_report(run.id, "report.html", baseline="shipped")
        """
        before = None if baseline is None else stored_result(self, baseline)
        sides = labelled(stored_result(self, run_id), before, labels, baseline_labels)
        subject = subject_of(*sides, policy, early_stop, seed, self)
        save(subject, path, Source(self._items, self._exhibits))

    def sample_rationales(
        self, run_id: str, path: PathLike, n: int, *, seed: int = 0, corrupted: bool = False
    ) -> Sheet:
        """As `vlmgauge.sample_rationales`, with the images in a folder beside the sheet.

        Examples:
            >>> client.sample_rationales(run.id, "sheet.xlsx", 150)
        """
        return sample(stored_result(self, run_id), Path(path), n, seed, corrupted, self._exhibits)

    def export_failures(self, run_id: str, folder: PathLike, *, wrong: bool = False) -> Failures:
        """Write a run's broken cells, with their corrupted images, as data to train on.

        A cell broke if a gate's baseline got it right or, in any other run, if the clean cell was
        right. With `wrong`, every wrong answer is taken.

        Examples:
            >>> client.export_failures(gate.id, "failures").cells
        """
        subject = subject_of(stored_result(self, run_id), runs=self)
        return export_failures(self._transport, subject, Path(folder), wrong)

    def import_run(self, source: PathLike | Predictions) -> Run:
        """Store an exported run. Importing the same again gives the same run.

        Examples:
            >>> client.promote(client.import_run("baseline.jsonl").id, "shipped")
        """
        predictions = source if isinstance(source, Predictions) else read_predictions(Path(source))
        return send_run(self._transport, predictions)

    def compare(
        self,
        baseline: str,
        candidate: str,
        policy: Policy | None = None,
        *,
        early_stop: bool = False,
        seed: int = 0,
        labels: PathLike | None = None,
        baseline_labels: PathLike | None = None,
    ) -> Comparison:
        """Compare two stored runs. For predictions in hand, use `vlmgauge.compare`.

        With labels, which are as for that, the cells are fetched and compared here.

        Examples:
            >>> client.compare("shipped", run.id).assert_passed()
        """
        if labels is not None or baseline_labels is not None:
            before = self.predictions(baseline).with_labels(baseline_labels)
            after = self.predictions(candidate).with_labels(labels)
            return compare(before, after, policy, early_stop=early_stop, seed=seed)
        sides = {"baseline": baseline, "candidate": candidate}
        rules = {"policy": policy, "early_stop": early_stop, "seed": seed}
        request = to_message(sides | rules, api.CompareRunsRequest)
        result = self._transport.call("CompareRuns", request, comparison_pb2.Comparison)
        return from_message(result, Comparison)

    def leaderboard(self, run_ids: Sequence[str], *, seed: int = 0) -> Leaderboard:
        """Rank stored runs of one grid, and mark the ranks that the data cannot separate.

        Examples:
            >>> client.leaderboard([first.id, second.id]).standings[0].name
        """
        request = to_message({"runs": run_ids, "seed": seed}, api.RankRunsRequest)
        board = self._transport.call("RankRuns", request, comparison_pb2.Leaderboard)
        return from_message(board, Leaderboard)

    def score(
        self,
        model: PathLike,
        image: ImageSource,
        question: str,
        options: Sequence[str],
        **keywords: Unpack[ScoreOptions],
    ) -> ImageScore:
        """Each option's probability, as that question's cell in a run would have it.

        `image` is a path, a file's bytes, a PIL image, or a uint8 array in RGB order.

        Examples:
            >>> fog = {"corruption": "fog", "severity": 3}
            >>> client.score("./candidate", "a.jpg", "Who?", ["cat", "dog"], **fog).probs
        """
        return score(self._connection, model, image, question, options, keywords)

    def generate(
        self, model: PathLike, image: ImageSource, prompt: str, **keywords: Unpack[GenerateOptions]
    ) -> ImageReply:
        """A checkpoint's reply to a prompt about an image, which is as for `score`.

        Examples:
            >>> reply = client.generate("./candidate", "a.jpg", "Describe it.", reply_tokens=40)
            >>> reply.text, reply.truncated
        """
        return generate(self._connection, model, image, prompt, keywords)

    def corrupt(
        self,
        image: ImageSource,
        corruption: str,
        severity: int | None = None,
        **keywords: Unpack[CorruptOptions],
    ) -> Pixels:
        """The pixels that a run with this seed shows a model, as a new H×W×3 uint8 array.

        `corruption` may be a stack, or `blank`, which needs no severity. A client that has no
        address does this in its own process, and starts no service.

        Examples:
            >>> Image.fromarray(client.corrupt("a.jpg", "fog", severity=3)).save("foggy.png")
        """
        return next(corrupt_each(self._connection, image, [(corruption, severity)], keywords))

    def judge(
        self, rationales: Iterable[Rationale], **options: Unpack[JudgeOptions]
    ) -> list[JudgedRationale]:
        """The consistency and groundedness of each rationale, in order.

        Examples:
            >>> said = vlmgauge.Rationale(text="A dog runs.", decision=True, image="dog.png")
            >>> client.judge([said])[0].groundedness.passed
        """
        return judge(self._connection.transport, rationales, options)

    def check_judges(
        self, ratings: PathLike | Ratings, *, seed: int = 0, **options: Unpack[JudgeOptions]
    ) -> JudgeCheck:
        """Measure the judges against labels or pairwise preferences, or a file of them.

        Examples:
            >>> client.check_judges("labels.jsonl").metrics["groundedness"]
        """
        return check_judges(self._connection.transport, ratings, seed, options)

    def select(
        self, *datasets: DatasetSource, output: PathLike, **options: Unpack[SelectOptions]
    ) -> Benchmark:
        """Select a benchmark, and write it as a native dataset with its images and its card.

        Examples:
            >>> client.select("pool.jsonl", output="hard.jsonl", selectors=["./a", "./b"], size=200)
        """
        return select(self, datasets, Path(output), options)

    def write_rationales(
        self,
        teacher: PathLike,
        dataset: DatasetSource,
        output: PathLike,
        **options: Unpack[RationaleOptions],
    ) -> RationaleReport:
        """Have a teacher explain each item's label, and write training records to a folder.

        Examples:
            >>> client.write_rationales("./teacher", "messages.jsonl", "records")
        """
        return write_rationales(self, teacher, dataset, Path(output), options)

    def promote(self, run_id: str, name: str, *, unless_moved: bool = False) -> Run:
        """Make a run the baseline of that name.

        A gate takes only a name that is new, or still points at the run that it was judged against.
        Otherwise this raises a `StateError`. A gate that stopped early first completes its grid:
        `wait` for the run that is returned, whose warnings say if it was then not promoted.

        Args:
            unless_moved: Also refuse if the name has changed since the run was created, so that
                a job which is retried cannot undo a later promotion or a rollback.

        Examples:
            >>> client.promote(run.id, "shipped")
        """
        request = api.PromoteRunRequest(id=run_id, name=name, unless_moved=unless_moved)
        return self._run_call("PromoteRun", request)

    def baseline_history(self, name: str) -> list[Promotion]:
        """The runs that a name has had, newest first.

        Examples:
            >>> [one.run_id for one in client.baseline_history("shipped")]
        """
        request = api.ListPromotionsRequest(name=name)
        pages = each_page(self._transport, "ListPromotions", request, api.ListPromotionsResponse)
        return [from_message(one, Promotion) for page in pages for one in page.promotions]

    def roll_back_baseline(self, name: str) -> Baseline:
        """Undo a name's latest promotion. A second call goes one further back.

        Examples:
            >>> client.roll_back_baseline("shipped").run_id
        """
        # With the run named, a request that reaches the server twice goes back only once.
        request = api.RollBackBaselineRequest(name=name, from_run=self.get_run(name).id)
        restored = self._transport.call("RollBackBaseline", request, run_pb2.Baseline)
        return from_message(restored, Baseline)

    def list_baselines(self) -> Mapping[str, Baseline]:
        """The baselines, by name.

        Examples:
            >>> client.list_baselines()["shipped"].run_id
        """
        pages = each_page(
            self._transport, "ListBaselines", api.ListBaselinesRequest(), api.ListBaselinesResponse
        )
        return {one.name: from_message(one, Baseline) for page in pages for one in page.baselines}

    def delete_baseline(self, name: str) -> None:
        """Remove a baseline's name, and its history. The runs stay.

        Examples:
            >>> client.delete_baseline("shipped")
        """
        request = api.DeleteBaselineRequest(name=name)
        self._transport.call("DeleteBaseline", request, api.DeleteBaselineResponse)

    def publish_run(
        self, run_id: str, address: str, *, token: str | None = None, tls_ca: PathLike | None = None
    ) -> Run:
        """Copy a run to the evaluator at `address`, where it joins its model line.

        `token` and `tls_ca` are for that evaluator, and default to VLMGAUGE_PUBLISH_TOKEN and
        VLMGAUGE_PUBLISH_TLS_CA. It is never sent the token of this client's own server.

        Examples:
            >>> client.publish_run(run.id, "https://vlmgauge.example", token=token)
        """
        run = self.get_run(run_id)
        if run.state not in ("succeeded", "stopped_early") or run.finished_at is None:
            raise StateError(f"Run {run.id} is {run.state}, so it has no figures to publish.")
        if not (line := line_of(run)):
            raise StateError(f"Run {run.id} was imported, so it belongs to no model line.")
        publication = Publication(
            line=line, source_run=run.id, finished_at=run.finished_at, comparison=run.comparison
        )
        predictions = self.predictions(run.id)
        with closing(self._connection.to_publish(address, token, tls_ca)) as target:
            try:
                return send_run(target, predictions, publication)
            except AuthenticationError:
                raise AuthenticationError(
                    f"{address} wants a token of its own, and got none that it knows. Give it in "
                    "VLMGAUGE_PUBLISH_TOKEN, or with --publish-token."
                ) from None

    def pin(self, run_id: str) -> Run:
        """Measure the drift of a run's line, dataset and grid from that run.

        Examples:
            >>> client.pin(run.id)
        """
        return self._run_call("PinRun", monitoring_pb2.PinRunRequest(id=run_id))

    def set_monitor(
        self,
        name: str,
        model: PathLike,
        dataset: DatasetSource | StoredDataset,
        *,
        interval_seconds: float,
        policy: Policy | None = None,
        **options: Unpack[RunOptions],
    ) -> Monitor:
        """Have the server repeat a run. `model` is read there each time, and is not uploaded.

        Examples:
            >>> client.set_monitor("nightly", "/models/live", "val.jsonl", interval_seconds=86_400)
        """
        if options.keys() & {"request_id", "resume"}:
            raise InputError("request_id and resume are for one run, and not for a monitor.")
        fields = {"name": name, "interval_seconds": interval_seconds, "policy": policy}
        monitor = validate(fields | {"spec": open_spec(model, options)}, Monitor)
        spec = with_dataset(self._connection, monitor.spec, dataset, options)
        wanted = {"monitor": monitor.model_copy(update={"spec": spec})}
        request = to_message(wanted, monitoring_pb2.SetMonitorRequest)
        return from_message(
            self._transport.call("SetMonitor", request, monitoring_pb2.Monitor), Monitor
        )

    def list_monitors(self) -> Mapping[str, Monitor]:
        """The monitors by name, each with its next run and any trouble.

        Examples:
            >>> client.list_monitors()["nightly"].last_run
        """
        request = monitoring_pb2.ListMonitorsRequest()
        pages = each_page(
            self._transport, "ListMonitors", request, monitoring_pb2.ListMonitorsResponse
        )
        return {one.name: from_message(one, Monitor) for page in pages for one in page.monitors}

    def delete_monitor(self, name: str) -> None:
        """Remove a monitor. Its runs stay, and one in progress goes on.

        Examples:
            >>> client.delete_monitor("nightly")
        """
        request = monitoring_pb2.DeleteMonitorRequest(name=name)
        self._transport.call("DeleteMonitor", request, monitoring_pb2.DeleteMonitorResponse)

    def prune(self, **options: Unpack[PruneOptions]) -> PruneReport:
        """Say what takes the disk, and remove what nothing needs: see `PruneOptions`.

        Examples:
            >>> client.prune(older_than_days=90, unused_days=30, dry_run=True).removed
        """
        return prune(self._transport, options)

    def prune_cache(self, unused_days: float) -> int:
        """Remove cached results that no run has used for that long, and say how many.

        Examples:
            >>> client.prune_cache(unused_days=90)
        """
        request = api.PruneCacheRequest(unused_days=unused_days)
        return self._transport.call("PruneCache", request, api.PruneCacheResponse).removed

    @property
    def _transport(self) -> Transport:
        return self._connection.transport()

    def _create(
        self, spec: RunSpec, dataset: DatasetSource | StoredDataset, options: RunOptions
    ) -> Run:
        spec = with_dataset(self._connection, spec, dataset, options)
        request = {
            "spec": with_uploads(self._transport, spec),
            "request_id": options.get("request_id") or uuid.uuid4().hex,
            "resume": options.get("resume", False),
        }
        return self._run_call("CreateRun", to_message(request, api.CreateRunRequest))

    def _items(self, dataset_id: str, asked_by: str) -> Iterator[Item]:
        return list_items(self._transport, dataset_id, asked_by)

    def _exhibits(self, run_id: str, shots: Sequence[Shot], shot_bytes: int) -> list[Exhibit]:
        return get_exhibits(self._transport, run_id, shots, shot_bytes)

    def _run_call(self, method: str, request: Message) -> Run:
        return from_message(self._transport.call(method, request, run_pb2.Run), Run)

    def _gate(
        self,
        baseline: PathLike,
        policy: Policy | None,
        early_stop: bool,
        revision: str,
        answer_prefix: str | None,
        scorer: str,
    ) -> Gate:
        fields = {
            "baseline": self._baseline_name(baseline, scorer),
            "baseline_revision": revision,
            "baseline_answer_prefix": answer_prefix,
            "policy": policy,
            "early_stop": early_stop,
        }
        return validate(fields, Gate)

    def _baseline_name(self, baseline: PathLike, scorer: str = "") -> str:
        """What the evaluator knows the baseline by. A file is graded by `scorer`, and imported."""
        if not os.path.exists(baseline):  # noqa: PTH110
            return os.fspath(baseline)
        if isinstance(baseline, str) and baseline in self.list_baselines():
            raise InputError(
                f"{baseline!r} is both a named baseline and a path here. Write ./{baseline} for "
                "the path, or give the baseline's run id."
            )
        if Path(baseline).is_dir():
            return checkpoint_name(baseline)
        predictions = read_predictions(baseline)
        # If only the server has the scorer, it refuses a file that another has graded.
        if scorer in SCORERS and any(cell.answers for cell in predictions.cells):
            predictions = predictions.rescored(scorer)
        return self.import_run(predictions).id
