# Written by `make pin-release`. Later versions must keep all of this.
vlmgauge:AccessError: null
vlmgauge:AccessError extends InputError: null
vlmgauge:AccessError extends VlmgaugeError: null
vlmgauge:AccessError extends ValueError: null
vlmgauge:AccessError extends Exception: null
vlmgauge:AccessError.exit_code: null
vlmgauge:AsyncClient: (address=None, *, timeout=600.0, reconnect_seconds=120.0, token=None, tls_ca=None)
vlmgauge:AsyncClient.__aenter__: (self)
vlmgauge:AsyncClient.__aenter__ is async: null
vlmgauge:AsyncClient.cancel_run: (self, run_id)
vlmgauge:AsyncClient.cancel_run is async: null
vlmgauge:AsyncClient.check_judges: (self, ratings, *, seed=0, judges=..., prompts=..., no_cache=..., progress=...)
vlmgauge:AsyncClient.check_judges is async: null
vlmgauge:AsyncClient.close: (self)
vlmgauge:AsyncClient.close is async: null
vlmgauge:AsyncClient.compare: (self, baseline, candidate, policy=None, *, early_stop=False, seed=0)
vlmgauge:AsyncClient.compare is async: null
vlmgauge:AsyncClient.create_gate: (self, baseline, model, dataset, *, policy=None, early_stop=False, baseline_revision='', baseline_answer_prefix=None, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:AsyncClient.create_gate is async: null
vlmgauge:AsyncClient.create_run: (self, model, dataset, *, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:AsyncClient.create_run is async: null
vlmgauge:AsyncClient.delete_baseline: (self, name)
vlmgauge:AsyncClient.delete_baseline is async: null
vlmgauge:AsyncClient.delete_monitor: (self, name)
vlmgauge:AsyncClient.delete_monitor is async: null
vlmgauge:AsyncClient.delete_run: (self, run_id)
vlmgauge:AsyncClient.delete_run is async: null
vlmgauge:AsyncClient.export_run: (self, run_id, path)
vlmgauge:AsyncClient.export_run is async: null
vlmgauge:AsyncClient.get_dataset: (self, dataset_id)
vlmgauge:AsyncClient.get_dataset is async: null
vlmgauge:AsyncClient.get_run: (self, run_id)
vlmgauge:AsyncClient.get_run is async: null
vlmgauge:AsyncClient.import_run: (self, source)
vlmgauge:AsyncClient.import_run is async: null
vlmgauge:AsyncClient.judge: (self, rationales, *, judges=..., prompts=..., no_cache=..., progress=...)
vlmgauge:AsyncClient.judge is async: null
vlmgauge:AsyncClient.leaderboard: (self, run_ids, *, seed=0)
vlmgauge:AsyncClient.leaderboard is async: null
vlmgauge:AsyncClient.list_baselines: (self)
vlmgauge:AsyncClient.list_baselines is async: null
vlmgauge:AsyncClient.list_monitors: (self)
vlmgauge:AsyncClient.list_monitors is async: null
vlmgauge:AsyncClient.list_runs: (self, limit=None)
vlmgauge:AsyncClient.list_runs is async: null
vlmgauge:AsyncClient.pin: (self, run_id)
vlmgauge:AsyncClient.pin is async: null
vlmgauge:AsyncClient.predictions: (self, run_id)
vlmgauge:AsyncClient.predictions is async: null
vlmgauge:AsyncClient.promote: (self, run_id, name)
vlmgauge:AsyncClient.promote is async: null
vlmgauge:AsyncClient.prune_cache: (self, unused_days)
vlmgauge:AsyncClient.prune_cache is async: null
vlmgauge:AsyncClient.prune_checkpoints: (self, unused_days)
vlmgauge:AsyncClient.prune_checkpoints is async: null
vlmgauge:AsyncClient.publish_run: (self, run_id, address)
vlmgauge:AsyncClient.publish_run is async: null
vlmgauge:AsyncClient.resume_run: (self, run_id)
vlmgauge:AsyncClient.resume_run is async: null
vlmgauge:AsyncClient.run: (self, model, dataset, *, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:AsyncClient.run is async: null
vlmgauge:AsyncClient.select: (self, *datasets, output, selectors=..., predictions=..., size=..., kappa_weight=..., diversity_weight=..., pool=..., seed=..., image_embedder=..., text_embedder=..., skip_incomplete=..., categories=..., splits=..., read_options=..., progress=..., corruptions=..., severities=..., max_side=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., no_cache=...)
vlmgauge:AsyncClient.select is async: null
vlmgauge:AsyncClient.set_monitor: (self, name, model, dataset, *, interval_seconds, policy=None, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:AsyncClient.set_monitor is async: null
vlmgauge:AsyncClient.upload_checkpoint: (self, folder)
vlmgauge:AsyncClient.upload_checkpoint is async: null
vlmgauge:AsyncClient.upload_dataset: (self, source, read_options=None)
vlmgauge:AsyncClient.upload_dataset is async: null
vlmgauge:AsyncClient.wait: (self, run_id)
vlmgauge:AsyncClient.wait is async: null
vlmgauge:AsyncClient.watch: (self, run_id)
vlmgauge:AsyncClient.watch is async: null
vlmgauge:AsyncClient.write_rationales: (self, teacher, dataset, output, *, judges=..., test_share=..., test_split=..., seed=..., embedder=..., max_tokens=..., prompts=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., max_side=..., limit=..., sample=..., categories=..., splits=..., read_options=..., progress=...)
vlmgauge:AsyncClient.write_rationales is async: null
vlmgauge:AsyncClient.write_report: (self, run_id, path, *, baseline=None, policy=None, early_stop=False, seed=None)
vlmgauge:AsyncClient.write_report is async: null
vlmgauge:AuthenticationError: null
vlmgauge:AuthenticationError extends VlmgaugeError: null
vlmgauge:AuthenticationError extends Exception: null
vlmgauge:AuthenticationError.exit_code: null
vlmgauge:Baseline: (*, name, run_id, promoted_at)
vlmgauge:Baseline extends BaseModel: null
vlmgauge:Baseline.name: null
vlmgauge:Baseline.promoted_at: null
vlmgauge:Baseline.run_id: null
vlmgauge:Benchmark: (*, spec, picks, selectors, sources, composition, pool_mean_kappa, reweightings, embedders={}, warnings=[])
vlmgauge:Benchmark extends BaseModel: null
vlmgauge:Benchmark.composition: null
vlmgauge:Benchmark.embedders: null
vlmgauge:Benchmark.picks: null
vlmgauge:Benchmark.pool_mean_kappa: null
vlmgauge:Benchmark.reweightings: null
vlmgauge:Benchmark.selectors: null
vlmgauge:Benchmark.sources: null
vlmgauge:Benchmark.spec: null
vlmgauge:Benchmark.warnings: null
vlmgauge:BusyError: null
vlmgauge:BusyError extends UnavailableError: null
vlmgauge:BusyError extends ServiceError: null
vlmgauge:BusyError extends VlmgaugeError: null
vlmgauge:BusyError extends Exception: null
vlmgauge:BusyError.exit_code: null
vlmgauge:CORRUPTIONS: null
vlmgauge:Cell: (item, answer, corruption=None, severity=0, probs=[], option_mass=None, weight=1.0, rotation=0, mode='direct', category=None, cluster=None, error=None, margin=None, edited_margin=None, control_margin=None, consistent=None, grounded=None, describes_only=None, supported_share=None, consistency_gap=None, groundedness_gap=None, sensitivity_gap=None, truncated=None, message=None, rationale=None, evidence=None)
vlmgauge:Cell.answer: null
vlmgauge:Cell.category: null
vlmgauge:Cell.cluster: null
vlmgauge:Cell.condition: null
vlmgauge:Cell.consistency_gap: null
vlmgauge:Cell.consistent: null
vlmgauge:Cell.control_margin: null
vlmgauge:Cell.corruption: null
vlmgauge:Cell.describes_only: null
vlmgauge:Cell.edited_margin: null
vlmgauge:Cell.error: null
vlmgauge:Cell.evidence: null
vlmgauge:Cell.grounded: null
vlmgauge:Cell.groundedness_gap: null
vlmgauge:Cell.item: null
vlmgauge:Cell.key: null
vlmgauge:Cell.margin: null
vlmgauge:Cell.message: null
vlmgauge:Cell.mode: null
vlmgauge:Cell.option_mass: null
vlmgauge:Cell.probs: null
vlmgauge:Cell.rationale: null
vlmgauge:Cell.rotation: null
vlmgauge:Cell.sensitivity_gap: null
vlmgauge:Cell.severity: null
vlmgauge:Cell.supported_share: null
vlmgauge:Cell.truncated: null
vlmgauge:Cell.weight: null
vlmgauge:CellCounts: (*, planned=0, computed=0, cached=0, failed=0)
vlmgauge:CellCounts extends BaseModel: null
vlmgauge:CellCounts.cached: null
vlmgauge:CellCounts.complete: null
vlmgauge:CellCounts.computed: null
vlmgauge:CellCounts.done: null
vlmgauge:CellCounts.failed: null
vlmgauge:CellCounts.planned: null
vlmgauge:Client: (address=None, *, timeout=600.0, reconnect_seconds=120.0, token=None, tls_ca=None)
vlmgauge:Client.__enter__: (self)
vlmgauge:Client.cancel_run: (self, run_id)
vlmgauge:Client.check_judges: (self, ratings, *, seed=0, judges=..., prompts=..., no_cache=..., progress=...)
vlmgauge:Client.close: (self)
vlmgauge:Client.compare: (self, baseline, candidate, policy=None, *, early_stop=False, seed=0)
vlmgauge:Client.create_gate: (self, baseline, model, dataset, *, policy=None, early_stop=False, baseline_revision='', baseline_answer_prefix=None, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:Client.create_run: (self, model, dataset, *, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:Client.delete_baseline: (self, name)
vlmgauge:Client.delete_monitor: (self, name)
vlmgauge:Client.delete_run: (self, run_id)
vlmgauge:Client.export_run: (self, run_id, path)
vlmgauge:Client.get_dataset: (self, dataset_id)
vlmgauge:Client.get_run: (self, run_id)
vlmgauge:Client.import_run: (self, source)
vlmgauge:Client.judge: (self, rationales, *, judges=..., prompts=..., no_cache=..., progress=...)
vlmgauge:Client.leaderboard: (self, run_ids, *, seed=0)
vlmgauge:Client.list_baselines: (self)
vlmgauge:Client.list_monitors: (self)
vlmgauge:Client.list_runs: (self, limit=None)
vlmgauge:Client.pin: (self, run_id)
vlmgauge:Client.predictions: (self, run_id)
vlmgauge:Client.promote: (self, run_id, name)
vlmgauge:Client.prune_cache: (self, unused_days)
vlmgauge:Client.prune_checkpoints: (self, unused_days)
vlmgauge:Client.publish_run: (self, run_id, address)
vlmgauge:Client.resume_run: (self, run_id)
vlmgauge:Client.run: (self, model, dataset, *, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:Client.select: (self, *datasets, output, selectors=..., predictions=..., size=..., kappa_weight=..., diversity_weight=..., pool=..., seed=..., image_embedder=..., text_embedder=..., skip_incomplete=..., categories=..., splits=..., read_options=..., progress=..., corruptions=..., severities=..., max_side=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., no_cache=...)
vlmgauge:Client.set_monitor: (self, name, model, dataset, *, interval_seconds, policy=None, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:Client.upload_checkpoint: (self, folder)
vlmgauge:Client.upload_dataset: (self, source, read_options=None)
vlmgauge:Client.wait: (self, run_id)
vlmgauge:Client.watch: (self, run_id)
vlmgauge:Client.write_rationales: (self, teacher, dataset, output, *, judges=..., test_share=..., test_split=..., seed=..., embedder=..., max_tokens=..., prompts=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., max_side=..., limit=..., sample=..., categories=..., splits=..., read_options=..., progress=...)
vlmgauge:Client.write_report: (self, run_id, path, *, baseline=None, policy=None, early_stop=False, seed=None)
vlmgauge:Comparison: (*, verdict, metrics={}, slices={}, cells={}, baseline={}, candidate={}, rules=[], blockers=[], movers=[], flips={}, estimated=False, incomplete=False, warnings=[])
vlmgauge:Comparison extends BaseModel: null
vlmgauge:Comparison.baseline: null
vlmgauge:Comparison.blockers: null
vlmgauge:Comparison.candidate: null
vlmgauge:Comparison.cells: null
vlmgauge:Comparison.estimated: null
vlmgauge:Comparison.exit_code: null
vlmgauge:Comparison.flips: null
vlmgauge:Comparison.incomplete: null
vlmgauge:Comparison.metrics: null
vlmgauge:Comparison.movers: null
vlmgauge:Comparison.rules: null
vlmgauge:Comparison.slices: null
vlmgauge:Comparison.verdict: null
vlmgauge:Comparison.warnings: null
vlmgauge:Dataset: (name, items, report, images)
vlmgauge:Dataset.__enter__: (self)
vlmgauge:Dataset.close: (self)
vlmgauge:Dataset.items: null
vlmgauge:Dataset.name: null
vlmgauge:Dataset.read_image: (self, ref)
vlmgauge:Dataset.report: null
vlmgauge:DatasetError: null
vlmgauge:DatasetError extends InputError: null
vlmgauge:DatasetError extends VlmgaugeError: null
vlmgauge:DatasetError extends ValueError: null
vlmgauge:DatasetError extends Exception: null
vlmgauge:DatasetError.exit_code: null
vlmgauge:EditorSpec: (*, kind='inpaint', model='', options={}, detector='', searcher='')
vlmgauge:EditorSpec extends BaseModel: null
vlmgauge:EditorSpec.detector: null
vlmgauge:EditorSpec.kind: null
vlmgauge:EditorSpec.model: null
vlmgauge:EditorSpec.options: null
vlmgauge:EditorSpec.searcher: null
vlmgauge:Estimate: (*, value=None, low=None, high=None, n=0)
vlmgauge:Estimate extends BaseModel: null
vlmgauge:Estimate.high: null
vlmgauge:Estimate.low: null
vlmgauge:Estimate.n: null
vlmgauge:Estimate.value: null
vlmgauge:Evidence: (*, image=None, consistency=None, groundedness=None, edit=None, edited=None, control=None)
vlmgauge:Evidence extends BaseModel: null
vlmgauge:Evidence.consistency: null
vlmgauge:Evidence.control: null
vlmgauge:Evidence.edit: null
vlmgauge:Evidence.edited: null
vlmgauge:Evidence.groundedness: null
vlmgauge:Evidence.image: null
vlmgauge:Example: (*, image, answer, question=None, options=[], message=None, id=None, hint=None, category=None, split=None, weight=1.0, edited_image=None, control_image=None, edited_element=None)
vlmgauge:Example.answer: null
vlmgauge:Example.category: null
vlmgauge:Example.control_image: null
vlmgauge:Example.edited_element: null
vlmgauge:Example.edited_image: null
vlmgauge:Example.hint: null
vlmgauge:Example.id: null
vlmgauge:Example.image: null
vlmgauge:Example.message: null
vlmgauge:Example.options: null
vlmgauge:Example.question: null
vlmgauge:Example.split: null
vlmgauge:Example.weight: null
vlmgauge:ImageError: null
vlmgauge:ImageError extends InputError: null
vlmgauge:ImageError extends VlmgaugeError: null
vlmgauge:ImageError extends ValueError: null
vlmgauge:ImageError extends Exception: null
vlmgauge:ImageError.exit_code: null
vlmgauge:IncomparableError: null
vlmgauge:IncomparableError extends InputError: null
vlmgauge:IncomparableError extends VlmgaugeError: null
vlmgauge:IncomparableError extends ValueError: null
vlmgauge:IncomparableError extends Exception: null
vlmgauge:IncomparableError.exit_code: null
vlmgauge:InputError: null
vlmgauge:InputError extends VlmgaugeError: null
vlmgauge:InputError extends ValueError: null
vlmgauge:InputError extends Exception: null
vlmgauge:InputError.exit_code: null
vlmgauge:JudgeSpec: (*, consistency='entailment', groundedness='atomic', claim_splitter='grammar', model='HuggingFaceTB/SmolVLM-500M-Instruct', processor_options={}, answer_prefix=None, entailment_model='cross-encoder/nli-deberta-v3-base', similarity_model='google/siglip-base-patch16-224', entailment_threshold=0.5, claim_threshold=0.15, atomic_threshold=1.0, similarity_threshold=0.1, timeout_seconds=600.0)
vlmgauge:JudgeSpec extends BaseModel: null
vlmgauge:JudgeSpec.answer_prefix: null
vlmgauge:JudgeSpec.atomic_threshold: null
vlmgauge:JudgeSpec.claim_splitter: null
vlmgauge:JudgeSpec.claim_threshold: null
vlmgauge:JudgeSpec.consistency: null
vlmgauge:JudgeSpec.effective_processor_options: null
vlmgauge:JudgeSpec.entailment_model: null
vlmgauge:JudgeSpec.entailment_threshold: null
vlmgauge:JudgeSpec.groundedness: null
vlmgauge:JudgeSpec.model: null
vlmgauge:JudgeSpec.processor_options: null
vlmgauge:JudgeSpec.similarity_model: null
vlmgauge:JudgeSpec.similarity_threshold: null
vlmgauge:JudgeSpec.timeout_seconds: null
vlmgauge:Leaderboard: (*, ranked_by, standings=[], disagreements=[], cells={}, incomplete=False, warnings=[])
vlmgauge:Leaderboard extends BaseModel: null
vlmgauge:Leaderboard.cells: null
vlmgauge:Leaderboard.disagreements: null
vlmgauge:Leaderboard.incomplete: null
vlmgauge:Leaderboard.ranked_by: null
vlmgauge:Leaderboard.standings: null
vlmgauge:Leaderboard.warnings: null
vlmgauge:ModelError: null
vlmgauge:ModelError extends InputError: null
vlmgauge:ModelError extends VlmgaugeError: null
vlmgauge:ModelError extends ValueError: null
vlmgauge:ModelError extends Exception: null
vlmgauge:ModelError.exit_code: null
vlmgauge:Monitor: (*, name, spec, interval_seconds, policy=None, next_run_at=None, last_run='', trouble='', created_at=None, succeeded_at=None)
vlmgauge:Monitor extends BaseModel: null
vlmgauge:Monitor.created_at: null
vlmgauge:Monitor.interval_seconds: null
vlmgauge:Monitor.last_run: null
vlmgauge:Monitor.name: null
vlmgauge:Monitor.next_run_at: null
vlmgauge:Monitor.policy: null
vlmgauge:Monitor.spec: null
vlmgauge:Monitor.succeeded_at: null
vlmgauge:Monitor.trouble: null
vlmgauge:NotFoundError: null
vlmgauge:NotFoundError extends InputError: null
vlmgauge:NotFoundError extends VlmgaugeError: null
vlmgauge:NotFoundError extends ValueError: null
vlmgauge:NotFoundError extends Exception: null
vlmgauge:NotFoundError.exit_code: null
vlmgauge:Policy: (*, rules=[])
vlmgauge:Policy extends BaseModel: null
vlmgauge:Policy.rules: null
vlmgauge:Predictions: (cells, provenance=None, counts=None, warnings=[])
vlmgauge:Predictions.cautions: null
vlmgauge:Predictions.cells: null
vlmgauge:Predictions.counts: null
vlmgauge:Predictions.provenance: null
vlmgauge:Predictions.warnings: null
vlmgauge:Provenance: (*, task='robustness', model='', revision='', adapter='', weights_digest='', backend='', device='', dtype='', processor_options={}, answer_prefix='', prompt='', dataset_name='', dataset_digest='', max_side=None, corruptions=[], severities=[], seed=0, engine='', engine_version='', libraries={}, judges={}, modes=[], prompts={}, rationale_tokens=None, answer_labels=[], notices=[])
vlmgauge:Provenance extends BaseModel: null
vlmgauge:Provenance.adapter: null
vlmgauge:Provenance.answer_labels: null
vlmgauge:Provenance.answer_prefix: null
vlmgauge:Provenance.backend: null
vlmgauge:Provenance.corruptions: null
vlmgauge:Provenance.dataset_digest: null
vlmgauge:Provenance.dataset_name: null
vlmgauge:Provenance.device: null
vlmgauge:Provenance.dtype: null
vlmgauge:Provenance.engine: null
vlmgauge:Provenance.engine_version: null
vlmgauge:Provenance.judges: null
vlmgauge:Provenance.libraries: null
vlmgauge:Provenance.max_side: null
vlmgauge:Provenance.model: null
vlmgauge:Provenance.modes: null
vlmgauge:Provenance.notices: null
vlmgauge:Provenance.processor_options: null
vlmgauge:Provenance.prompt: null
vlmgauge:Provenance.prompts: null
vlmgauge:Provenance.rationale_tokens: null
vlmgauge:Provenance.revision: null
vlmgauge:Provenance.seed: null
vlmgauge:Provenance.severities: null
vlmgauge:Provenance.task: null
vlmgauge:Provenance.weights_digest: null
vlmgauge:Rationale: (*, id='', text, decision=None, image='', message='')
vlmgauge:Rationale extends BaseModel: null
vlmgauge:Rationale.decision: null
vlmgauge:Rationale.id: null
vlmgauge:Rationale.image: null
vlmgauge:Rationale.message: null
vlmgauge:Rationale.text: null
vlmgauge:RationaleReport: (*, teacher, weights_digest, judges, embedder, planned, cached, outcomes, kept_by_kind, judged, splits, diversity, warnings)
vlmgauge:RationaleReport extends BaseModel: null
vlmgauge:RationaleReport.cached: null
vlmgauge:RationaleReport.diversity: null
vlmgauge:RationaleReport.embedder: null
vlmgauge:RationaleReport.judged: null
vlmgauge:RationaleReport.judges: null
vlmgauge:RationaleReport.kept_by_kind: null
vlmgauge:RationaleReport.outcomes: null
vlmgauge:RationaleReport.planned: null
vlmgauge:RationaleReport.splits: null
vlmgauge:RationaleReport.teacher: null
vlmgauge:RationaleReport.warnings: null
vlmgauge:RationaleReport.weights_digest: null
vlmgauge:ReadOptions: (*, columns={}, skip_bad_rows=False, answer_base=None, encoding='', sheet='', subset='', hub_split='')
vlmgauge:ReadOptions extends BaseModel: null
vlmgauge:ReadOptions.answer_base: null
vlmgauge:ReadOptions.columns: null
vlmgauge:ReadOptions.encoding: null
vlmgauge:ReadOptions.hub_split: null
vlmgauge:ReadOptions.sheet: null
vlmgauge:ReadOptions.skip_bad_rows: null
vlmgauge:ReadOptions.subset: null
vlmgauge:Rule: (*, metric, slice='', max_drop=None, floor=None, ceiling=None, significance=False)
vlmgauge:Rule extends BaseModel: null
vlmgauge:Rule.ceiling: null
vlmgauge:Rule.demand: null
vlmgauge:Rule.floor: null
vlmgauge:Rule.max_drop: null
vlmgauge:Rule.metric: null
vlmgauge:Rule.significance: null
vlmgauge:Rule.slice: null
vlmgauge:Rule.subject: null
vlmgauge:Run: (*, id, state, spec=None, activity='', provenance=None, summary={}, seconds_left=None, failure=None, baseline_run='', comparison=None, created_at, finished_at=None, line='')
vlmgauge:Run extends BaseModel: null
vlmgauge:Run.activity: null
vlmgauge:Run.baseline_run: null
vlmgauge:Run.comparison: null
vlmgauge:Run.created_at: null
vlmgauge:Run.ended: null
vlmgauge:Run.failure: null
vlmgauge:Run.finished_at: null
vlmgauge:Run.id: null
vlmgauge:Run.line: null
vlmgauge:Run.provenance: null
vlmgauge:Run.raise_for_state: (self)
vlmgauge:Run.seconds_left: null
vlmgauge:Run.spec: null
vlmgauge:Run.state: null
vlmgauge:Run.summary: null
vlmgauge:RunError: null
vlmgauge:RunError extends VlmgaugeError: null
vlmgauge:RunError extends Exception: null
vlmgauge:RunError.exit_code: null
vlmgauge:RunOptions: (*, task=..., corruptions=..., severities=..., seed=..., limit=..., sample=..., categories=..., splits=..., rotate_options=..., max_side=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., judges=..., editor=..., read_options=..., request_id=..., resume=...)
vlmgauge:RunSpec: '(*, model, dataset, task=''robustness'', corruptions=[''gaussian_noise'', ''shot_noise'', ''impulse_noise'', ''speckle_noise'', ''defocus_blur'', ''glass_blur'', ''motion_blur'', ''zoom_blur'', ''gaussian_blur'', ''snow'', ''frost'', ''fog'', ''spatter'', ''brightness'', ''contrast'', ''saturate'', ''elastic_transform'', ''pixelate'', ''jpeg_compression''], severities=[1, 2, 3, 4, 5], seed=0, selection={}, rotate_options=False, max_side=None, revision='''', dtype='''', processor_options={}, answer_prefix=None, prompt="Hint: {hint}\nQuestion: {question}\nOptions:\n{options}\nAnswer with the option''s letter from the given choices directly.", engine=''fast'', line='''', no_cache=False, gate=None, adapter='''', backend='''', modes=[], faithfulness=[], rationale_tokens=None, prompts={}, judges=None, editor=None)'
vlmgauge:RunSpec extends BaseModel: null
vlmgauge:RunSpec.adapter: null
vlmgauge:RunSpec.answer_prefix: null
vlmgauge:RunSpec.backend: null
vlmgauge:RunSpec.conditions: null
vlmgauge:RunSpec.corruptions: null
vlmgauge:RunSpec.dataset: null
vlmgauge:RunSpec.dtype: null
vlmgauge:RunSpec.editor: null
vlmgauge:RunSpec.engine: null
vlmgauge:RunSpec.faithfulness: null
vlmgauge:RunSpec.gate: null
vlmgauge:RunSpec.judges: null
vlmgauge:RunSpec.line: null
vlmgauge:RunSpec.max_side: null
vlmgauge:RunSpec.model: null
vlmgauge:RunSpec.modes: null
vlmgauge:RunSpec.no_cache: null
vlmgauge:RunSpec.processor_options: null
vlmgauge:RunSpec.prompt: null
vlmgauge:RunSpec.prompts: null
vlmgauge:RunSpec.rationale_tokens: null
vlmgauge:RunSpec.revision: null
vlmgauge:RunSpec.rotate_options: null
vlmgauge:RunSpec.seed: null
vlmgauge:RunSpec.selection: null
vlmgauge:RunSpec.severities: null
vlmgauge:RunSpec.task: null
vlmgauge:ServiceError: null
vlmgauge:ServiceError extends VlmgaugeError: null
vlmgauge:ServiceError extends Exception: null
vlmgauge:ServiceError.exit_code: null
vlmgauge:SetupError: null
vlmgauge:SetupError extends VlmgaugeError: null
vlmgauge:SetupError extends Exception: null
vlmgauge:SetupError.exit_code: null
vlmgauge:StateError: null
vlmgauge:StateError extends InputError: null
vlmgauge:StateError extends VlmgaugeError: null
vlmgauge:StateError extends ValueError: null
vlmgauge:StateError extends Exception: null
vlmgauge:StateError.exit_code: null
vlmgauge:StorageError: null
vlmgauge:StorageError extends ServiceError: null
vlmgauge:StorageError extends VlmgaugeError: null
vlmgauge:StorageError extends Exception: null
vlmgauge:StorageError.exit_code: null
vlmgauge:StoredDataset: (*, id, name, digest, item_count, report, created_at)
vlmgauge:StoredDataset extends BaseModel: null
vlmgauge:StoredDataset.created_at: null
vlmgauge:StoredDataset.digest: null
vlmgauge:StoredDataset.id: null
vlmgauge:StoredDataset.item_count: null
vlmgauge:StoredDataset.name: null
vlmgauge:StoredDataset.report: null
vlmgauge:Summary: (*, metrics={}, slices={}, cells={}, illusory_gains=[], warnings=[])
vlmgauge:Summary extends BaseModel: null
vlmgauge:Summary.cells: null
vlmgauge:Summary.illusory_gains: null
vlmgauge:Summary.metrics: null
vlmgauge:Summary.slices: null
vlmgauge:Summary.warnings: null
vlmgauge:UnavailableError: null
vlmgauge:UnavailableError extends ServiceError: null
vlmgauge:UnavailableError extends VlmgaugeError: null
vlmgauge:UnavailableError extends Exception: null
vlmgauge:UnavailableError.exit_code: null
vlmgauge:VlmgaugeError: null
vlmgauge:VlmgaugeError extends Exception: null
vlmgauge:VlmgaugeError.exit_code: null
vlmgauge:__version__: null
vlmgauge:compare: (baseline, candidate, policy=None, *, early_stop=False, seed=0)
vlmgauge:leaderboard: (runs, *, seed=0)
vlmgauge:load_dataset: (source, options=None, *, limits=None, confine_to=None)
vlmgauge:load_policy: (path)
vlmgauge:read_predictions: (path)
vlmgauge:score_predictions: (predictions, seed=0)
vlmgauge:to_junit: (comparison)
vlmgauge:to_markdown: (comparison)
vlmgauge:write_predictions: (predictions, path)
vlmgauge:write_report: (predictions, path, *, baseline=None, policy=None, early_stop=False, seed=None)
vlmgauge.cells: null
vlmgauge.cells:BULKY_FIELDS: null
vlmgauge.cells:Cell is vlmgauge:Cell: null
vlmgauge.cells:CellKey: (item, rotation, mode, corruption, severity)
vlmgauge.cells:CellKey extends tuple: null
vlmgauge.cells:CellKey.corruption: null
vlmgauge.cells:CellKey.item: null
vlmgauge.cells:CellKey.mode: null
vlmgauge.cells:CellKey.rotation: null
vlmgauge.cells:CellKey.severity: null
vlmgauge.cells:Evidence is vlmgauge:Evidence: null
vlmgauge.cells:Trial: (*, image, margin=None, option_mass=None, rationale=None, truncated=False)
vlmgauge.cells:Trial extends BaseModel: null
vlmgauge.cells:Trial.image: null
vlmgauge.cells:Trial.margin: null
vlmgauge.cells:Trial.option_mass: null
vlmgauge.cells:Trial.rationale: null
vlmgauge.cells:Trial.truncated: null
vlmgauge.cli: null
vlmgauge.cli.baselines: null
vlmgauge.cli.cache: null
vlmgauge.cli.checkpoint: null
vlmgauge.cli.compare: null
vlmgauge.cli.dataset: null
vlmgauge.cli.flags: null
vlmgauge.cli.gate: null
vlmgauge.cli.judge: null
vlmgauge.cli.judge_flags: null
vlmgauge.cli.monitors: null
vlmgauge.cli.output: null
vlmgauge.cli.persuasion_flags: null
vlmgauge.cli.progress: null
vlmgauge.cli.rationales: null
vlmgauge.cli.report: null
vlmgauge.cli.run: null
vlmgauge.cli.run_flags: null
vlmgauge.cli.runs: null
vlmgauge.cli.score: null
vlmgauge.cli.select: null
vlmgauge.cli.shared_flags: null
vlmgauge.cli.steps: null
vlmgauge.cli.tables: null
vlmgauge.cli.verdicts: null
vlmgauge.comparison: null
vlmgauge.comparison:Comparison is vlmgauge:Comparison: null
vlmgauge.comparison:GRID_FIELDS: null
vlmgauge.comparison:GridItem: (id, rotations=1, weight=1.0, category=None, cluster=None)
vlmgauge.comparison:GridItem extends tuple: null
vlmgauge.comparison:GridItem.category: null
vlmgauge.comparison:GridItem.cluster: null
vlmgauge.comparison:GridItem.id: null
vlmgauge.comparison:GridItem.rotations: null
vlmgauge.comparison:GridItem.weight: null
vlmgauge.comparison:Leaderboard is vlmgauge:Leaderboard: null
vlmgauge.comparison:Policy is vlmgauge:Policy: null
vlmgauge.comparison:Rule is vlmgauge:Rule: null
vlmgauge.comparison:SequentialGate: (items, conditions, policy=None, seed=0, *, judges=[])
vlmgauge.comparison:SequentialGate.comparison: (self)
vlmgauge.comparison:SequentialGate.next_batch: (self)
vlmgauge.comparison:SequentialGate.observe: (self, baseline_cells, candidate_cells)
vlmgauge.comparison:check_comparable: (baseline, candidate)
vlmgauge.comparison:check_policy: (policy, *, conditions=None, categories=None, modes=None)
vlmgauge.comparison:compare: (baseline, candidate, policy=None, *, early_stop=False, seed=0)
vlmgauge.comparison:grid_of: (provenance)
vlmgauge.comparison:leaderboard: (runs, *, seed=0)
vlmgauge.comparison:load_policy: (path)
vlmgauge.comparison:policy_from_max_drops: (max_drops)
vlmgauge.comparison:to_junit: (comparison)
vlmgauge.comparison:to_markdown: (comparison)
vlmgauge.comparison.findings: null
vlmgauge.comparison.finished: null
vlmgauge.comparison.gate: null
vlmgauge.comparison.grid: null
vlmgauge.comparison.outputs: null
vlmgauge.comparison.paired: null
vlmgauge.comparison.pairing: null
vlmgauge.comparison.policy: null
vlmgauge.comparison.policy_file: null
vlmgauge.comparison.ranking: null
vlmgauge.comparison.results: null
vlmgauge.comparison.rules: null
vlmgauge.comparison.stopping: null
vlmgauge.comparison.wording: null
vlmgauge.conditions: null
vlmgauge.conditions:CLEAN: null
vlmgauge.conditions:CORRUPTIONS: null
vlmgauge.conditions:Condition: (corruption, severity)
vlmgauge.conditions:Condition extends tuple: null
vlmgauge.conditions:Condition.corruption: null
vlmgauge.conditions:Condition.severity: null
vlmgauge.conditions:FAMILIES: null
vlmgauge.conditions:FAMILY_OF: null
vlmgauge.conditions:SEVERITIES: null
vlmgauge.conditions:check_corruption: (name)
vlmgauge.conditions:check_severity: (severity)
vlmgauge.conditions:expand_corruptions: (names)
vlmgauge.datasets: null
vlmgauge.datasets:Dataset is vlmgauge:Dataset: null
vlmgauge.datasets:DatasetSource: null
vlmgauge.datasets:Example is vlmgauge:Example: null
vlmgauge.datasets:ReadOptions is vlmgauge:ReadOptions: null
vlmgauge.datasets:ReadReport: (*, format='', rows=0, left_out={}, notes=[])
vlmgauge.datasets:ReadReport extends BaseModel: null
vlmgauge.datasets:ReadReport.format: null
vlmgauge.datasets:ReadReport.left_out: null
vlmgauge.datasets:ReadReport.notes: null
vlmgauge.datasets:ReadReport.rows: null
vlmgauge.datasets:Selection: (*, categories=[], splits=[], sample=None, limit=None)
vlmgauge.datasets:Selection extends BaseModel: null
vlmgauge.datasets:Selection.categories: null
vlmgauge.datasets:Selection.limit: null
vlmgauge.datasets:Selection.sample: null
vlmgauge.datasets:Selection.splits: null
vlmgauge.datasets:check_items: (items, limits=None)
vlmgauge.datasets:dataset_digest: (items)
vlmgauge.datasets:load_dataset: (source, options=None, *, limits=None, confine_to=None)
vlmgauge.datasets:rotate_options: (item)
vlmgauge.datasets:select_items: (items, selection, seed)
vlmgauge.edits: null
vlmgauge.edits:Box: (*, left, top, right, bottom)
vlmgauge.edits:Box extends BaseModel: null
vlmgauge.edits:Box.bottom: null
vlmgauge.edits:Box.height: null
vlmgauge.edits:Box.left: null
vlmgauge.edits:Box.right: null
vlmgauge.edits:Box.top: null
vlmgauge.edits:Box.width: null
vlmgauge.edits:EditAction: null
vlmgauge.edits:EditOutcome: (*, plan=None, failed_stage=None, reason='', transient=False, method='', region=[], control_region=[], no_control_reason='', seen_before=None, seen_after=None)
vlmgauge.edits:EditOutcome extends BaseModel: null
vlmgauge.edits:EditOutcome.control_region: null
vlmgauge.edits:EditOutcome.covered: null
vlmgauge.edits:EditOutcome.failed_stage: null
vlmgauge.edits:EditOutcome.method: null
vlmgauge.edits:EditOutcome.no_control_reason: null
vlmgauge.edits:EditOutcome.plan: null
vlmgauge.edits:EditOutcome.reason: null
vlmgauge.edits:EditOutcome.region: null
vlmgauge.edits:EditOutcome.seen_after: null
vlmgauge.edits:EditOutcome.seen_before: null
vlmgauge.edits:EditOutcome.transient: null
vlmgauge.edits:EditPlan: (*, element, action, instruction='')
vlmgauge.edits:EditPlan extends BaseModel: null
vlmgauge.edits:EditPlan.action: null
vlmgauge.edits:EditPlan.element: null
vlmgauge.edits:EditPlan.instruction: null
vlmgauge.edits:EditStage: null
vlmgauge.edits:EditorKind: null
vlmgauge.edits:EditorSpec is vlmgauge:EditorSpec: null
vlmgauge.edits:region_mask: (region, height, width)
vlmgauge.errors: null
vlmgauge.errors:AccessError is vlmgauge:AccessError: null
vlmgauge.errors:AuthenticationError is vlmgauge:AuthenticationError: null
vlmgauge.errors:BusyError is vlmgauge:BusyError: null
vlmgauge.errors:DatasetError is vlmgauge:DatasetError: null
vlmgauge.errors:DeadlineError: null
vlmgauge.errors:DeadlineError extends ServiceError: null
vlmgauge.errors:DeadlineError extends VlmgaugeError: null
vlmgauge.errors:DeadlineError extends Exception: null
vlmgauge.errors:DeadlineError.exit_code: null
vlmgauge.errors:ImageError is vlmgauge:ImageError: null
vlmgauge.errors:IncomparableError is vlmgauge:IncomparableError: null
vlmgauge.errors:InputError is vlmgauge:InputError: null
vlmgauge.errors:ModelError is vlmgauge:ModelError: null
vlmgauge.errors:NotFoundError is vlmgauge:NotFoundError: null
vlmgauge.errors:RunError is vlmgauge:RunError: null
vlmgauge.errors:ServiceError is vlmgauge:ServiceError: null
vlmgauge.errors:SetupError is vlmgauge:SetupError: null
vlmgauge.errors:StateError is vlmgauge:StateError: null
vlmgauge.errors:StorageError is vlmgauge:StorageError: null
vlmgauge.errors:UnavailableError is vlmgauge:UnavailableError: null
vlmgauge.errors:VlmgaugeError is vlmgauge:VlmgaugeError: null
vlmgauge.errors:error_named: (kind, message)
vlmgauge.images: null
vlmgauge.images:check_file_size: (size, limits)
vlmgauge.images:decode_image: (data, limits=None)
vlmgauge.images:describe_image: (data, limits=None)
vlmgauge.images:encode_png: (image, limits)
vlmgauge.images:limit_side: (pixels, max_side)
vlmgauge.items: null
vlmgauge.items:BAD_DIGESTS: null
vlmgauge.items:DatasetEdit: (edited, control=None, element='')
vlmgauge.items:DatasetEdit.control: null
vlmgauge.items:DatasetEdit.edited: null
vlmgauge.items:DatasetEdit.element: null
vlmgauge.items:DatasetEdit.identity: null
vlmgauge.items:IMAGE_PLACEHOLDER: null
vlmgauge.items:ImageRef: (sha256, width, height, blob)
vlmgauge.items:ImageRef.blob: null
vlmgauge.items:ImageRef.has_digests: null
vlmgauge.items:ImageRef.height: null
vlmgauge.items:ImageRef.sha256: null
vlmgauge.items:ImageRef.width: null
vlmgauge.items:Item: (id, question, options, answer, images, hint=None, category=None, split=None, weight=1.0, rotations=[], message=None, edits=[])
vlmgauge.items:Item.all_images: null
vlmgauge.items:Item.answer: null
vlmgauge.items:Item.category: null
vlmgauge.items:Item.edits: null
vlmgauge.items:Item.hint: null
vlmgauge.items:Item.id: null
vlmgauge.items:Item.images: null
vlmgauge.items:Item.message: null
vlmgauge.items:Item.options: null
vlmgauge.items:Item.orders: null
vlmgauge.items:Item.question: null
vlmgauge.items:Item.rotations: null
vlmgauge.items:Item.split: null
vlmgauge.items:Item.weight: null
vlmgauge.items:Item.with_images: (self, by_blob)
vlmgauge.items:Rotation: (options, answer)
vlmgauge.items:Rotation extends tuple: null
vlmgauge.items:Rotation.answer: null
vlmgauge.items:Rotation.options: null
vlmgauge.judging: null
vlmgauge.judging:Claim: (*, text, supported, probability)
vlmgauge.judging:Claim extends BaseModel: null
vlmgauge.judging:Claim.probability: null
vlmgauge.judging:Claim.supported: null
vlmgauge.judging:Claim.text: null
vlmgauge.judging:JudgeSpec is vlmgauge:JudgeSpec: null
vlmgauge.judging:JudgedRationale: (*, id='', consistency=None, groundedness=None)
vlmgauge.judging:JudgedRationale extends BaseModel: null
vlmgauge.judging:JudgedRationale.consistency: null
vlmgauge.judging:JudgedRationale.groundedness: null
vlmgauge.judging:JudgedRationale.id: null
vlmgauge.judging:Judgement: (*, judge='', passed=None, score=None, describes_only=False, judged_text='', claims=[], reason='', transient=False)
vlmgauge.judging:Judgement extends BaseModel: null
vlmgauge.judging:Judgement.claims: null
vlmgauge.judging:Judgement.describes_only: null
vlmgauge.judging:Judgement.judge: null
vlmgauge.judging:Judgement.judged_text: null
vlmgauge.judging:Judgement.passed: null
vlmgauge.judging:Judgement.reason: null
vlmgauge.judging:Judgement.score: null
vlmgauge.judging:Judgement.supported_share: null
vlmgauge.judging:Judgement.transient: null
vlmgauge.judging:LabelledRationale: (*, rationale, consistent={}, grounded={})
vlmgauge.judging:LabelledRationale extends BaseModel: null
vlmgauge.judging:LabelledRationale.consistent: null
vlmgauge.judging:LabelledRationale.grounded: null
vlmgauge.judging:LabelledRationale.rationale: null
vlmgauge.judging:Preference: (*, preferred, other, preferred_sensitivity=None, other_sensitivity=None)
vlmgauge.judging:Preference extends BaseModel: null
vlmgauge.judging:Preference.other: null
vlmgauge.judging:Preference.other_sensitivity: null
vlmgauge.judging:Preference.preferred: null
vlmgauge.judging:Preference.preferred_sensitivity: null
vlmgauge.judging:Ratings: (*, labels=[], preferences=[])
vlmgauge.judging:Ratings extends BaseModel: null
vlmgauge.judging:Ratings.labels: null
vlmgauge.judging:Ratings.preferences: null
vlmgauge.judging:Ratings.rationales: null
vlmgauge.judging:Rationale is vlmgauge:Rationale: null
vlmgauge.judging.agreement: null
vlmgauge.judging.check: null
vlmgauge.judging.judgements: null
vlmgauge.judging.ratings_file: null
vlmgauge.judging.rationales: null
vlmgauge.judging.spec: null
vlmgauge.metrics: null
vlmgauge.metrics:METRICS: null
vlmgauge.metrics:Metric: (name, label, worse, cells='corrupted', bounds=[0.0, 1.0], default_drop=None, is_mean=True, is_rate=True, dimensions=['corruption', 'family', 'severity', 'condition', 'category', 'mode'], only_with=None)
vlmgauge.metrics:Metric.bounds: null
vlmgauge.metrics:Metric.cells: null
vlmgauge.metrics:Metric.default_drop: null
vlmgauge.metrics:Metric.dimensions: null
vlmgauge.metrics:Metric.is_mean: null
vlmgauge.metrics:Metric.is_rate: null
vlmgauge.metrics:Metric.label: null
vlmgauge.metrics:Metric.name: null
vlmgauge.metrics:Metric.only_with: null
vlmgauge.metrics:Metric.worse: null
vlmgauge.metrics:RunningMetrics: (seed=0)
vlmgauge.metrics:RunningMetrics.add: (self, cell)
vlmgauge.metrics:RunningMetrics.snapshot: (self)
vlmgauge.metrics:summarize: (cells, *, seed=0, counts=None, judges=[])
vlmgauge.metrics.cautions: null
vlmgauge.metrics.checks: null
vlmgauge.metrics.definitions: null
vlmgauge.metrics.formulas: null
vlmgauge.metrics.intervals: null
vlmgauge.metrics.registry: null
vlmgauge.metrics.running: null
vlmgauge.metrics.scores: null
vlmgauge.metrics.summarize: null
vlmgauge.metrics.table: null
vlmgauge.metrics.temperature: null
vlmgauge.monitors: null
vlmgauge.monitors:Monitor is vlmgauge:Monitor: null
vlmgauge.monitors:Publication: (*, line, source_run, finished_at, comparison=None)
vlmgauge.monitors:Publication extends BaseModel: null
vlmgauge.monitors:Publication.comparison: null
vlmgauge.monitors:Publication.finished_at: null
vlmgauge.monitors:Publication.line: null
vlmgauge.monitors:Publication.source_run: null
vlmgauge.monitors:line_of: (run)
vlmgauge.monitors:named_line: (run)
vlmgauge.persuasion: null
vlmgauge.persuasion:DECIDE_THEN_EXPLAIN: null
vlmgauge.persuasion:DEFAULT_RATIONALE_TOKENS: null
vlmgauge.persuasion:DIRECT: null
vlmgauge.persuasion:FAITHFULNESS: null
vlmgauge.persuasion:MODES: null
vlmgauge.persuasion:REASON_THEN_DECIDE: null
vlmgauge.persuasion:check_task: (fields)
vlmgauge.persuasion:with_persuasion_defaults: (fields)
vlmgauge.pixels: null
vlmgauge.pixels:Pixels: null
vlmgauge.pixels:pixel_digest: (pixels)
vlmgauge.pixels:pixels_from_message: (image)
vlmgauge.pixels:pixels_to_message: (pixels)
vlmgauge.predictions: null
vlmgauge.predictions:Predictions is vlmgauge:Predictions: null
vlmgauge.predictions:read_predictions: (path)
vlmgauge.predictions:score_predictions: (predictions, seed=0)
vlmgauge.predictions:write_predictions: (predictions, path)
vlmgauge.predictions.formats: null
vlmgauge.predictions.reading: null
vlmgauge.predictions.record: null
vlmgauge.predictions.rows: null
vlmgauge.predictions.writing: null
vlmgauge.prompt_library: null
vlmgauge.prompt_library:check_prompts: (replacements)
vlmgauge.prompt_library:default_prompts: null
vlmgauge.prompt_library:fill: (template)
vlmgauge.prompt_library:prompt_text: (name, replacements)
vlmgauge.prompts: null
vlmgauge.prompts:DECISION_LABELS: null
vlmgauge.prompts:DEFAULT_PROMPT: null
vlmgauge.prompts:PersuasionStep: null
vlmgauge.prompts:check_prompt: (template)
vlmgauge.prompts:option_labels: (count)
vlmgauge.prompts:persuasion_prompt: (step, message, *, yes=None, prompts=None)
vlmgauge.prompts:render_prompt: (template, item, rotation=0)
vlmgauge.provenance: null
vlmgauge.provenance:Provenance is vlmgauge:Provenance: null
vlmgauge.records: null
vlmgauge.records:ModelName: null
vlmgauge.records:Record: ()
vlmgauge.records:Record extends BaseModel: null
vlmgauge.records:is_endpoint: (name)
vlmgauge.report: null
vlmgauge.report.cases: null
vlmgauge.report.confidence: null
vlmgauge.report.curves: null
vlmgauge.report.exhibits: null
vlmgauge.report.findings: null
vlmgauge.report.gallery: null
vlmgauge.report.headline: null
vlmgauge.report.heat_map: null
vlmgauge.report.pages: null
vlmgauge.report.phrasing: null
vlmgauge.report.plotting: null
vlmgauge.report.rendering: null
vlmgauge.report.selection: null
vlmgauge.report.subject: null
vlmgauge.report.tables: null
vlmgauge.report.writing: null
vlmgauge.runs: null
vlmgauge.runs:ACTIVE_STATES: null
vlmgauge.runs:Baseline is vlmgauge:Baseline: null
vlmgauge.runs:Failure: (*, kind, message)
vlmgauge.runs:Failure extends BaseModel: null
vlmgauge.runs:Failure.kind: null
vlmgauge.runs:Failure.message: null
vlmgauge.runs:Gate: (*, baseline, baseline_revision='', baseline_answer_prefix=None, policy=None, early_stop=False)
vlmgauge.runs:Gate extends BaseModel: null
vlmgauge.runs:Gate.baseline: null
vlmgauge.runs:Gate.baseline_answer_prefix: null
vlmgauge.runs:Gate.baseline_revision: null
vlmgauge.runs:Gate.early_stop: null
vlmgauge.runs:Gate.policy: null
vlmgauge.runs:MAX_SEED: null
vlmgauge.runs:Run is vlmgauge:Run: null
vlmgauge.runs:RunSpec is vlmgauge:RunSpec: null
vlmgauge.runs:RunState: null
vlmgauge.runs:StoredDataset is vlmgauge:StoredDataset: null
vlmgauge.runs:check_baseline_name: (name)
vlmgauge.runs:check_name: (name, kind)
vlmgauge.selecting: null
vlmgauge.selecting.benchmark: null
vlmgauge.selecting.card: null
vlmgauge.selecting.greedy: null
vlmgauge.selecting.pool: null
vlmgauge.selecting.records: null
vlmgauge.selecting.selectors: null
vlmgauge.selecting.writing: null
vlmgauge.settings: null
vlmgauge.settings:CommaList: null
vlmgauge.settings:Limits: (*, max_image_pixels=64000000, max_image_bytes=50000000, max_images_per_item=16, max_options=26, max_question_chars=32000, max_items=1000000, max_upload_bytes=8000000000, max_unpacked_bytes=16000000000)
vlmgauge.settings:Limits extends BaseModel: null
vlmgauge.settings:Limits.max_image_bytes: null
vlmgauge.settings:Limits.max_image_pixels: null
vlmgauge.settings:Limits.max_images_per_item: null
vlmgauge.settings:Limits.max_items: null
vlmgauge.settings:Limits.max_options: null
vlmgauge.settings:Limits.max_question_chars: null
vlmgauge.settings:Limits.max_unpacked_bytes: null
vlmgauge.settings:Limits.max_upload_bytes: null
vlmgauge.settings:Limits.settings_customise_sources: (settings_cls, init_settings, env_settings, dotenv_settings, file_secret_settings)
vlmgauge.settings:Secret: null
vlmgauge.settings:Settings: (*, max_image_pixels=64000000, max_image_bytes=50000000, max_images_per_item=16, max_options=26, max_question_chars=32000, max_items=1000000, max_upload_bytes=8000000000, max_unpacked_bytes=16000000000, home=..., database_url=None, host='127.0.0.1', evaluator_grpc_port=7400, evaluator_http_port=7401, model_grpc_port=7410, model_http_port=7411, corruption_grpc_port=7420, corruption_http_port=7421, model_address=None, corruption_address=None, write_tokens=[], read_tokens=[], token=None, tls_cert=None, tls_key=None, tls_ca=None, allow_unauthenticated=False, embedded=False, drain_seconds=20.0, stack_id='server', lease_seconds=30.0, peer_patience_seconds=60.0, call_deadline_seconds=1800.0, cells_in_flight=32, max_active_runs=32, max_series=200, webhook_url=None, device='auto', max_loaded_models=4, model_memory_share=0.9, batch_tokens=None, image_cache_bytes=1000000000, max_queued_calls=256, vllm_python=None, vllm_memory_share=None, vllm_tensor_parallel=1, vllm_options={}, endpoints=[], endpoint_keys={}, endpoint_concurrency=8, endpoint_timeout_seconds=300.0, checkpoint_folders=[], checkpoint_buckets=[], hub_models=['*'], allow_checkpoint_uploads=True, allow_remote_code=False, allow_pickles=False, max_checkpoint_bytes=200000000000, checkpoint_storage_bytes=500000000000, evaluator_address=None, s3_endpoint=None, s3_key_id=None, s3_secret=None, log_level='INFO', log_format='auto')
vlmgauge.settings:Settings extends BaseModel: null
vlmgauge.settings:Settings.allow_checkpoint_uploads: null
vlmgauge.settings:Settings.allow_pickles: null
vlmgauge.settings:Settings.allow_remote_code: null
vlmgauge.settings:Settings.allow_unauthenticated: null
vlmgauge.settings:Settings.batch_tokens: null
vlmgauge.settings:Settings.call_deadline_seconds: null
vlmgauge.settings:Settings.cells_in_flight: null
vlmgauge.settings:Settings.checkpoint_buckets: null
vlmgauge.settings:Settings.checkpoint_folders: null
vlmgauge.settings:Settings.checkpoint_storage_bytes: null
vlmgauge.settings:Settings.corruption_address: null
vlmgauge.settings:Settings.corruption_grpc_port: null
vlmgauge.settings:Settings.corruption_http_port: null
vlmgauge.settings:Settings.database_url: null
vlmgauge.settings:Settings.device: null
vlmgauge.settings:Settings.drain_seconds: null
vlmgauge.settings:Settings.embedded: null
vlmgauge.settings:Settings.endpoint_concurrency: null
vlmgauge.settings:Settings.endpoint_keys: null
vlmgauge.settings:Settings.endpoint_timeout_seconds: null
vlmgauge.settings:Settings.endpoints: null
vlmgauge.settings:Settings.evaluator_address: null
vlmgauge.settings:Settings.evaluator_grpc_port: null
vlmgauge.settings:Settings.evaluator_http_port: null
vlmgauge.settings:Settings.home: null
vlmgauge.settings:Settings.host: null
vlmgauge.settings:Settings.hub_models: null
vlmgauge.settings:Settings.image_cache_bytes: null
vlmgauge.settings:Settings.lease_seconds: null
vlmgauge.settings:Settings.log_format: null
vlmgauge.settings:Settings.log_level: null
vlmgauge.settings:Settings.max_active_runs: null
vlmgauge.settings:Settings.max_checkpoint_bytes: null
vlmgauge.settings:Settings.max_image_bytes: null
vlmgauge.settings:Settings.max_image_pixels: null
vlmgauge.settings:Settings.max_images_per_item: null
vlmgauge.settings:Settings.max_items: null
vlmgauge.settings:Settings.max_loaded_models: null
vlmgauge.settings:Settings.max_options: null
vlmgauge.settings:Settings.max_question_chars: null
vlmgauge.settings:Settings.max_queued_calls: null
vlmgauge.settings:Settings.max_series: null
vlmgauge.settings:Settings.max_unpacked_bytes: null
vlmgauge.settings:Settings.max_upload_bytes: null
vlmgauge.settings:Settings.model_address: null
vlmgauge.settings:Settings.model_grpc_port: null
vlmgauge.settings:Settings.model_http_port: null
vlmgauge.settings:Settings.model_memory_share: null
vlmgauge.settings:Settings.peer_patience_seconds: null
vlmgauge.settings:Settings.read_tokens: null
vlmgauge.settings:Settings.s3_endpoint: null
vlmgauge.settings:Settings.s3_key_id: null
vlmgauge.settings:Settings.s3_secret: null
vlmgauge.settings:Settings.settings_customise_sources: (settings_cls, init_settings, env_settings, dotenv_settings, file_secret_settings)
vlmgauge.settings:Settings.shared: null
vlmgauge.settings:Settings.stack_id: null
vlmgauge.settings:Settings.tls_ca: null
vlmgauge.settings:Settings.tls_cert: null
vlmgauge.settings:Settings.tls_key: null
vlmgauge.settings:Settings.token: null
vlmgauge.settings:Settings.vllm_memory_share: null
vlmgauge.settings:Settings.vllm_options: null
vlmgauge.settings:Settings.vllm_python: null
vlmgauge.settings:Settings.vllm_tensor_parallel: null
vlmgauge.settings:Settings.webhook_url: null
vlmgauge.settings:Settings.write_tokens: null
vlmgauge.settings:load_settings: ()
vlmgauge.summary: null
vlmgauge.summary:CellCounts is vlmgauge:CellCounts: null
vlmgauge.summary:Estimate is vlmgauge:Estimate: null
vlmgauge.summary:Summary is vlmgauge:Summary: null
vlmgauge.teaching: null
vlmgauge.teaching.conversations: null
vlmgauge.teaching.curation: null
vlmgauge.teaching.export: null
vlmgauge.teaching.report: null
vlmgauge.teaching.splits: null
vlmgauge.teaching.teacher: null
vlmgauge.v1: null
vlmgauge.v1.checkpoint_pb2: null
vlmgauge.v1.comparison_pb2: null
vlmgauge.v1.corruption_pb2: null
vlmgauge.v1.corruption_pb2_grpc: null
vlmgauge.v1.dataset_pb2: null
vlmgauge.v1.editing_pb2: null
vlmgauge.v1.evaluator_pb2: null
vlmgauge.v1.evaluator_pb2_grpc: null
vlmgauge.v1.image_pb2: null
vlmgauge.v1.instruments_pb2: null
vlmgauge.v1.judge_check_pb2: null
vlmgauge.v1.judging_pb2: null
vlmgauge.v1.model_pb2: null
vlmgauge.v1.model_pb2_grpc: null
vlmgauge.v1.monitoring_pb2: null
vlmgauge.v1.report_pb2: null
vlmgauge.v1.results_pb2: null
vlmgauge.v1.run_pb2: null
vlmgauge.v1.selecting_pb2: null
vlmgauge.v1.teaching_pb2: null
vlmgauge_services.corruption: null
vlmgauge_services.corruption:corrupt: (image, name, severity, seed, *, engine='fast')
vlmgauge_services.hosting.packaged: null
vlmgauge_services.hosting.packaged:BentoArguments: (*, service='all', gpus=1, extras='server,postgres')
vlmgauge_services.hosting.packaged:BentoArguments extends BaseModel: null
vlmgauge_services.hosting.packaged:BentoArguments.extras: null
vlmgauge_services.hosting.packaged:BentoArguments.gpus: null
vlmgauge_services.hosting.packaged:BentoArguments.service: null
vlmgauge_services.hosting.packaged:packaged_service: (arguments, image)
