"""The HTTP route of every RPC. The servers and the SDK's HTTP transport both read this table."""

from typing import NamedTuple


class Route(NamedTuple):
    verb: str
    path: str
    raw_body_field: str | None = None
    """For a client stream whose body is a plain file: the field that takes its bytes."""
    takes_form: bool = False
    """Whether the body may be a multipart form, in which a field of bytes is an uploaded file."""
    png_field: str | None = None
    """For a response whose body is a plain PNG file: the field that holds its bytes."""


ROUTES: dict[str, Route] = {
    # The evaluator.
    "UploadDataset": Route("POST", "/v1/datasets:upload", raw_body_field="data"),
    "FindMissingImages": Route("POST", "/v1/images:findMissing"),
    "UploadImages": Route("POST", "/v1/images"),
    "CreateDataset": Route("POST", "/v1/datasets"),
    "GetDataset": Route("GET", "/v1/datasets/{id}"),
    "ListItems": Route("GET", "/v1/datasets/{id}/items"),
    "GetUploadAdvice": Route("POST", "/v1/checkpoints:advise"),
    "CreateCheckpoint": Route("POST", "/v1/checkpoints"),
    "UploadCheckpointFile": Route("POST", "/v1/checkpointFiles:upload"),
    "DownloadCheckpointFile": Route("POST", "/v1/checkpointFiles:download"),
    "PruneCheckpoints": Route("POST", "/v1/checkpoints:prune"),
    "CreateRun": Route("POST", "/v1/runs"),
    "DryRun": Route("POST", "/v1/runs:dryRun"),
    "GetRun": Route("GET", "/v1/runs/{id}"),
    "WatchRun": Route("GET", "/v1/runs/{id}/events"),
    "ListRuns": Route("GET", "/v1/runs"),
    "CancelRun": Route("POST", "/v1/runs/{id}:cancel"),
    "ResumeRun": Route("POST", "/v1/runs/{id}:resume"),
    "DeleteRun": Route("DELETE", "/v1/runs/{id}"),
    "ListCells": Route("GET", "/v1/runs/{id}/cells"),
    "GetExhibits": Route("POST", "/v1/runs/{id}:exhibit"),
    "GetShotImage": Route("POST", "/v1/runs/{id}:image"),
    "ImportRun": Route("POST", "/v1/runs:import"),
    "CompareRuns": Route("POST", "/v1/runs:compare"),
    "RankRuns": Route("POST", "/v1/runs:rank"),
    "ScoreImage": Route("POST", "/v1/images:score", takes_form=True),
    "GenerateReply": Route("POST", "/v1/images:generate", takes_form=True),
    "CorruptImage": Route("POST", "/v1/images:corrupt", takes_form=True, png_field="png"),
    "JudgeRationales": Route("POST", "/v1/rationales:judge"),
    "CheckJudges": Route("POST", "/v1/judges:check"),
    "SelectItems": Route("POST", "/v1/datasets:select"),
    "WriteRationales": Route("POST", "/v1/rationales:write"),
    "EmbedTexts": Route("POST", "/v1/texts:embed"),
    "PromoteRun": Route("POST", "/v1/runs/{id}:promote"),
    "ListBaselines": Route("GET", "/v1/baselines"),
    "ListPromotions": Route("GET", "/v1/baselines/{name}/promotions"),
    "RollBackBaseline": Route("POST", "/v1/baselines/{name}:rollBack"),
    "DeleteBaseline": Route("DELETE", "/v1/baselines/{name}"),
    "PinRun": Route("POST", "/v1/runs/{id}:pin"),
    "SetMonitor": Route("POST", "/v1/monitors"),
    "ListMonitors": Route("GET", "/v1/monitors"),
    "DeleteMonitor": Route("DELETE", "/v1/monitors/{name}"),
    "PruneCache": Route("POST", "/v1/cache:prune"),
    "PruneStore": Route("POST", "/v1/store:prune"),
    # The model service.
    "ResolveModel": Route("POST", "/v1/models:resolve"),
    "FingerprintModel": Route("POST", "/v1/models:fingerprint"),
    "GetTrainedOn": Route("POST", "/v1/models:trainedOn"),
    "LoadModel": Route("POST", "/v1/models:load"),
    "ListModels": Route("GET", "/v1/models"),
    "FindAnswerPrefix": Route("POST", "/v1/models:findAnswerPrefix"),
    "Score": Route("POST", "/v1/models:score"),
    "Generate": Route("POST", "/v1/models:generate"),
    "Answer": Route("POST", "/v1/models:answer"),
    "Entail": Route("POST", "/v1/models:entail"),
    "Classify": Route("POST", "/v1/models:classify"),
    "Embed": Route("POST", "/v1/models:embed"),
    "Locate": Route("POST", "/v1/models:locate"),
    "EditImage": Route("POST", "/v1/models:editImage"),
    # The corruption service.
    "Corrupt": Route("POST", "/v1/images:corrupt"),
    "GetEngine": Route("GET", "/v1/engine"),
    "EditRegion": Route("POST", "/v1/images:editRegion"),
}
