# Written by `make pin-release`. Later versions must keep all of this.
vlmgauge:AccessError: null
vlmgauge:AccessError extends InputError: null
vlmgauge:AccessError extends VlmgaugeError: null
vlmgauge:AccessError extends ValueError: null
vlmgauge:AccessError extends Exception: null
vlmgauge:AccessError.exit_code: null
vlmgauge:AsyncClient: (address=None, *, timeout=600.0, reconnect_seconds=120.0, token=None, tls_ca=None, plugins=[])
vlmgauge:AsyncClient.__aenter__: (self)
vlmgauge:AsyncClient.__aenter__ is async: null
vlmgauge:AsyncClient.baseline_history: (self, name)
vlmgauge:AsyncClient.baseline_history is async: null
vlmgauge:AsyncClient.cancel_run: (self, run_id)
vlmgauge:AsyncClient.cancel_run is async: null
vlmgauge:AsyncClient.check_judges: (self, ratings, *, seed=0, judges=..., prompts=..., no_cache=..., progress=...)
vlmgauge:AsyncClient.check_judges is async: null
vlmgauge:AsyncClient.close: (self)
vlmgauge:AsyncClient.close is async: null
vlmgauge:AsyncClient.compare: (self, baseline, candidate, policy=None, *, early_stop=False, seed=0, labels=None, baseline_labels=None)
vlmgauge:AsyncClient.compare is async: null
vlmgauge:AsyncClient.corrupt: (self, image, corruption, severity=None, *, seed=..., max_side=..., engine=...)
vlmgauge:AsyncClient.corrupt is async: null
vlmgauge:AsyncClient.create_gate: (self, baseline, model, dataset, *, policy=None, early_stop=False, baseline_revision='', baseline_answer_prefix=None, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:AsyncClient.create_gate is async: null
vlmgauge:AsyncClient.create_run: (self, model, dataset, *, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:AsyncClient.create_run is async: null
vlmgauge:AsyncClient.delete_baseline: (self, name)
vlmgauge:AsyncClient.delete_baseline is async: null
vlmgauge:AsyncClient.delete_monitor: (self, name)
vlmgauge:AsyncClient.delete_monitor is async: null
vlmgauge:AsyncClient.delete_run: (self, run_id)
vlmgauge:AsyncClient.delete_run is async: null
vlmgauge:AsyncClient.dry_run: (self, model, dataset, *, baseline=None, policy=None, baseline_revision='', baseline_answer_prefix=None, promote_as='', progress=None, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:AsyncClient.dry_run is async: null
vlmgauge:AsyncClient.export_failures: (self, run_id, folder, *, wrong=False)
vlmgauge:AsyncClient.export_failures is async: null
vlmgauge:AsyncClient.export_run: (self, run_id, path)
vlmgauge:AsyncClient.export_run is async: null
vlmgauge:AsyncClient.generate: (self, model, image, prompt, *, seed=..., max_side=..., engine=..., corruption=..., severity=..., revision=..., adapter=..., processor=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., system_prompt=..., template_options=..., thinking_tokens=..., no_cache=..., reply_tokens=...)
vlmgauge:AsyncClient.generate is async: null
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
vlmgauge:AsyncClient.promote: (self, run_id, name, *, unless_moved=False)
vlmgauge:AsyncClient.promote is async: null
vlmgauge:AsyncClient.prune: (self, *, older_than_days=..., keep_runs=..., include_unfinished=..., unused_days=..., dry_run=...)
vlmgauge:AsyncClient.prune is async: null
vlmgauge:AsyncClient.prune_cache: (self, unused_days)
vlmgauge:AsyncClient.prune_cache is async: null
vlmgauge:AsyncClient.prune_checkpoints: (self, unused_days)
vlmgauge:AsyncClient.prune_checkpoints is async: null
vlmgauge:AsyncClient.publish_run: (self, run_id, address, *, token=None, tls_ca=None)
vlmgauge:AsyncClient.publish_run is async: null
vlmgauge:AsyncClient.resume_run: (self, run_id)
vlmgauge:AsyncClient.resume_run is async: null
vlmgauge:AsyncClient.roll_back_baseline: (self, name)
vlmgauge:AsyncClient.roll_back_baseline is async: null
vlmgauge:AsyncClient.run: (self, model, dataset, *, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:AsyncClient.run is async: null
vlmgauge:AsyncClient.sample_rationales: (self, run_id, path, n, *, seed=0, corrupted=False)
vlmgauge:AsyncClient.sample_rationales is async: null
vlmgauge:AsyncClient.score: (self, model, image, question, options, *, seed=..., max_side=..., engine=..., corruption=..., severity=..., revision=..., adapter=..., processor=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., system_prompt=..., template_options=..., thinking_tokens=..., no_cache=..., hint=..., prompt=..., task=...)
vlmgauge:AsyncClient.score is async: null
vlmgauge:AsyncClient.select: (self, *datasets, output, selectors=..., predictions=..., size=..., kappa_weight=..., diversity_weight=..., pool=..., seed=..., image_embedder=..., text_embedder=..., skip_incomplete=..., categories=..., splits=..., read_options=..., progress=..., corruptions=..., severities=..., max_side=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., no_cache=...)
vlmgauge:AsyncClient.select is async: null
vlmgauge:AsyncClient.set_monitor: (self, name, model, dataset, *, interval_seconds, policy=None, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:AsyncClient.set_monitor is async: null
vlmgauge:AsyncClient.upload_checkpoint: (self, folder)
vlmgauge:AsyncClient.upload_checkpoint is async: null
vlmgauge:AsyncClient.upload_dataset: (self, source, read_options=None)
vlmgauge:AsyncClient.upload_dataset is async: null
vlmgauge:AsyncClient.wait: (self, run_id)
vlmgauge:AsyncClient.wait is async: null
vlmgauge:AsyncClient.watch: (self, run_id)
vlmgauge:AsyncClient.watch is async: null
vlmgauge:AsyncClient.write_rationales: (self, teacher, dataset, output, *, judges=..., test_share=..., test_split=..., seed=..., embedder=..., max_tokens=..., prompts=..., revision=..., adapter=..., processor=..., backend=..., dtype=..., processor_options=..., max_side=..., limit=..., sample=..., categories=..., splits=..., read_options=..., progress=...)
vlmgauge:AsyncClient.write_rationales is async: null
vlmgauge:AsyncClient.write_report: (self, run_id, path, *, baseline=None, policy=None, early_stop=False, seed=None, labels=None, baseline_labels=None)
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
vlmgauge:Cell: (item, answer, corruption=None, severity=0, probs=[], option_mass=None, weight=1.0, rotation=0, mode='direct', category=None, cluster=None, error=None, margin=None, edited_margin=None, control_margin=None, consistent=None, grounded=None, describes_only=None, supported_share=None, consistency_gap=None, groundedness_gap=None, sensitivity_gap=None, truncated=None, message=None, rationale=None, evidence=None, task_name=None, task_values=None, asked=None, answers=[], reply=None, score=None, scorer=None, confidence=None, reply_truncated=None, unanswered=None, answer_margin=None, edit_flipped=None, bounded=None)
vlmgauge:Cell.answer: null
vlmgauge:Cell.answer_margin: null
vlmgauge:Cell.answers: null
vlmgauge:Cell.asked: null
vlmgauge:Cell.bounded: null
vlmgauge:Cell.category: null
vlmgauge:Cell.cluster: null
vlmgauge:Cell.condition: null
vlmgauge:Cell.confidence: null
vlmgauge:Cell.consistency_gap: null
vlmgauge:Cell.consistent: null
vlmgauge:Cell.control_margin: null
vlmgauge:Cell.corruption: null
vlmgauge:Cell.describes_only: null
vlmgauge:Cell.edit_flipped: null
vlmgauge:Cell.edited_margin: null
vlmgauge:Cell.error: null
vlmgauge:Cell.evidence: null
vlmgauge:Cell.grounded: null
vlmgauge:Cell.groundedness_gap: null
vlmgauge:Cell.is_checked: null
vlmgauge:Cell.is_labelled: null
vlmgauge:Cell.item: null
vlmgauge:Cell.key: null
vlmgauge:Cell.margin: null
vlmgauge:Cell.message: null
vlmgauge:Cell.mode: null
vlmgauge:Cell.option_mass: null
vlmgauge:Cell.probs: null
vlmgauge:Cell.rationale: null
vlmgauge:Cell.reply: null
vlmgauge:Cell.reply_truncated: null
vlmgauge:Cell.rotation: null
vlmgauge:Cell.score: null
vlmgauge:Cell.scorer: null
vlmgauge:Cell.sensitivity_gap: null
vlmgauge:Cell.severity: null
vlmgauge:Cell.supported_share: null
vlmgauge:Cell.task: null
vlmgauge:Cell.task_name: null
vlmgauge:Cell.task_values: null
vlmgauge:Cell.truncated: null
vlmgauge:Cell.unanswered: null
vlmgauge:Cell.weight: null
vlmgauge:CellCounts: (*, planned=0, computed=0, cached=0, failed=0)
vlmgauge:CellCounts extends BaseModel: null
vlmgauge:CellCounts.cached: null
vlmgauge:CellCounts.complete: null
vlmgauge:CellCounts.computed: null
vlmgauge:CellCounts.done: null
vlmgauge:CellCounts.failed: null
vlmgauge:CellCounts.planned: null
vlmgauge:CheckpointSpec: (*, model, revision='', adapter='', processor='', backend='', dtype='', processor_options={}, answer_prefix=None)
vlmgauge:CheckpointSpec extends BaseModel: null
vlmgauge:CheckpointSpec.adapter: null
vlmgauge:CheckpointSpec.answer_prefix: null
vlmgauge:CheckpointSpec.backend: null
vlmgauge:CheckpointSpec.dtype: null
vlmgauge:CheckpointSpec.model: null
vlmgauge:CheckpointSpec.processor: null
vlmgauge:CheckpointSpec.processor_options: null
vlmgauge:CheckpointSpec.revision: null
vlmgauge:Client: (address=None, *, timeout=600.0, reconnect_seconds=120.0, token=None, tls_ca=None, plugins=[])
vlmgauge:Client.__enter__: (self)
vlmgauge:Client.baseline_history: (self, name)
vlmgauge:Client.cancel_run: (self, run_id)
vlmgauge:Client.check_judges: (self, ratings, *, seed=0, judges=..., prompts=..., no_cache=..., progress=...)
vlmgauge:Client.close: (self)
vlmgauge:Client.compare: (self, baseline, candidate, policy=None, *, early_stop=False, seed=0, labels=None, baseline_labels=None)
vlmgauge:Client.corrupt: (self, image, corruption, severity=None, *, seed=..., max_side=..., engine=...)
vlmgauge:Client.create_gate: (self, baseline, model, dataset, *, policy=None, early_stop=False, baseline_revision='', baseline_answer_prefix=None, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:Client.create_run: (self, model, dataset, *, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:Client.delete_baseline: (self, name)
vlmgauge:Client.delete_monitor: (self, name)
vlmgauge:Client.delete_run: (self, run_id)
vlmgauge:Client.dry_run: (self, model, dataset, *, baseline=None, policy=None, baseline_revision='', baseline_answer_prefix=None, promote_as='', progress=None, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:Client.export_failures: (self, run_id, folder, *, wrong=False)
vlmgauge:Client.export_run: (self, run_id, path)
vlmgauge:Client.generate: (self, model, image, prompt, *, seed=..., max_side=..., engine=..., corruption=..., severity=..., revision=..., adapter=..., processor=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., system_prompt=..., template_options=..., thinking_tokens=..., no_cache=..., reply_tokens=...)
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
vlmgauge:Client.promote: (self, run_id, name, *, unless_moved=False)
vlmgauge:Client.prune: (self, *, older_than_days=..., keep_runs=..., include_unfinished=..., unused_days=..., dry_run=...)
vlmgauge:Client.prune_cache: (self, unused_days)
vlmgauge:Client.prune_checkpoints: (self, unused_days)
vlmgauge:Client.publish_run: (self, run_id, address, *, token=None, tls_ca=None)
vlmgauge:Client.resume_run: (self, run_id)
vlmgauge:Client.roll_back_baseline: (self, name)
vlmgauge:Client.run: (self, model, dataset, *, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:Client.sample_rationales: (self, run_id, path, n, *, seed=0, corrupted=False)
vlmgauge:Client.score: (self, model, image, question, options, *, seed=..., max_side=..., engine=..., corruption=..., severity=..., revision=..., adapter=..., processor=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., system_prompt=..., template_options=..., thinking_tokens=..., no_cache=..., hint=..., prompt=..., task=...)
vlmgauge:Client.select: (self, *datasets, output, selectors=..., predictions=..., size=..., kappa_weight=..., diversity_weight=..., pool=..., seed=..., image_embedder=..., text_embedder=..., skip_incomplete=..., categories=..., splits=..., read_options=..., progress=..., corruptions=..., severities=..., max_side=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., prompt=..., engine=..., no_cache=...)
vlmgauge:Client.set_monitor: (self, name, model, dataset, *, interval_seconds, policy=None, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:Client.upload_checkpoint: (self, folder)
vlmgauge:Client.upload_dataset: (self, source, read_options=None)
vlmgauge:Client.wait: (self, run_id)
vlmgauge:Client.watch: (self, run_id)
vlmgauge:Client.write_rationales: (self, teacher, dataset, output, *, judges=..., test_share=..., test_split=..., seed=..., embedder=..., max_tokens=..., prompts=..., revision=..., adapter=..., processor=..., backend=..., dtype=..., processor_options=..., max_side=..., limit=..., sample=..., categories=..., splits=..., read_options=..., progress=...)
vlmgauge:Client.write_report: (self, run_id, path, *, baseline=None, policy=None, early_stop=False, seed=None, labels=None, baseline_labels=None)
vlmgauge:Columns: (cells)
vlmgauge:Columns.__len__: (self)
vlmgauge:Columns.value: (self, name)
vlmgauge:Comparison: (*, judge_agreement=[], verdict, metrics={}, slices={}, cells={}, baseline={}, candidate={}, rules=[], blockers=[], movers=[], flips={}, estimated=False, incomplete=False, warnings=[], within_noise=None, caveats=[])
vlmgauge:Comparison extends BaseModel: null
vlmgauge:Comparison.assert_passed: (self)
vlmgauge:Comparison.baseline: null
vlmgauge:Comparison.blockers: null
vlmgauge:Comparison.candidate: null
vlmgauge:Comparison.caveats: null
vlmgauge:Comparison.cells: null
vlmgauge:Comparison.estimated: null
vlmgauge:Comparison.exit_code: null
vlmgauge:Comparison.flips: null
vlmgauge:Comparison.incomplete: null
vlmgauge:Comparison.judge_agreement: null
vlmgauge:Comparison.judge_notes: null
vlmgauge:Comparison.judged_roles: null
vlmgauge:Comparison.metrics: null
vlmgauge:Comparison.movers: null
vlmgauge:Comparison.rules: null
vlmgauge:Comparison.slices: null
vlmgauge:Comparison.verdict: null
vlmgauge:Comparison.warnings: null
vlmgauge:Comparison.with_agreement: (self, known)
vlmgauge:Comparison.within_noise: null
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
vlmgauge:EditorSpec: (*, kind='inpaint', model='', options={}, detector='', searcher='', segmenter='')
vlmgauge:EditorSpec extends BaseModel: null
vlmgauge:EditorSpec.check: (self)
vlmgauge:EditorSpec.detector: null
vlmgauge:EditorSpec.kind: null
vlmgauge:EditorSpec.model: null
vlmgauge:EditorSpec.options: null
vlmgauge:EditorSpec.searcher: null
vlmgauge:EditorSpec.segmenter: null
vlmgauge:Estimate: (*, value=None, low=None, high=None, n=0)
vlmgauge:Estimate extends BaseModel: null
vlmgauge:Estimate.high: null
vlmgauge:Estimate.low: null
vlmgauge:Estimate.n: null
vlmgauge:Estimate.value: null
vlmgauge:Evaluation: (cells, provenance=None, counts=None, warnings=[], labels=None, *, run, _home=None)
vlmgauge:Evaluation.cautions: null
vlmgauge:Evaluation.cells: null
vlmgauge:Evaluation.counts: null
vlmgauge:Evaluation.export_failures: (self, folder, *, wrong=False)
vlmgauge:Evaluation.judge_agreement: null
vlmgauge:Evaluation.labels: null
vlmgauge:Evaluation.metrics: null
vlmgauge:Evaluation.provenance: null
vlmgauge:Evaluation.rescored: (self, scorer)
vlmgauge:Evaluation.run: null
vlmgauge:Evaluation.sample_rationales: (self, path, n, *, seed=0, corrupted=False)
vlmgauge:Evaluation.scores: (self)
vlmgauge:Evaluation.summary: null
vlmgauge:Evaluation.to_pandas: (self)
vlmgauge:Evaluation.warnings: null
vlmgauge:Evaluation.with_labels: (self, path)
vlmgauge:Evaluation.write_report: (self, path, *, labels=None)
vlmgauge:Evidence: (*, image=None, consistency=None, groundedness=None, edit=None, edited=None, control=None)
vlmgauge:Evidence extends BaseModel: null
vlmgauge:Evidence.consistency: null
vlmgauge:Evidence.control: null
vlmgauge:Evidence.edit: null
vlmgauge:Evidence.edited: null
vlmgauge:Evidence.groundedness: null
vlmgauge:Evidence.image: null
vlmgauge:Example: (*, image, answer=None, answers=[], system=None, question=None, options=[], message=None, id=None, hint=None, category=None, split=None, weight=1.0, edited_image=None, control_image=None, edited_element=None, variants=None)
vlmgauge:Example.answer: null
vlmgauge:Example.answers: null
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
vlmgauge:Example.system: null
vlmgauge:Example.variants: null
vlmgauge:Example.weight: null
vlmgauge:Forecast: (*, items, workloads=[], seconds=0.0, rules=[], warnings=[])
vlmgauge:Forecast extends BaseModel: null
vlmgauge:Forecast.items: null
vlmgauge:Forecast.rules: null
vlmgauge:Forecast.seconds: null
vlmgauge:Forecast.warnings: null
vlmgauge:Forecast.workloads: null
vlmgauge:GateError: null
vlmgauge:GateError extends VlmgaugeError: null
vlmgauge:GateError extends AssertionError: null
vlmgauge:GateError extends Exception: null
vlmgauge:GateError.exit_code: null
vlmgauge:ImageError: null
vlmgauge:ImageError extends InputError: null
vlmgauge:ImageError extends VlmgaugeError: null
vlmgauge:ImageError extends ValueError: null
vlmgauge:ImageError extends Exception: null
vlmgauge:ImageError.exit_code: null
vlmgauge:ImageReply: (*, text, truncated=False, thinking='', warnings=[])
vlmgauge:ImageReply extends BaseModel: null
vlmgauge:ImageReply.text: null
vlmgauge:ImageReply.thinking: null
vlmgauge:ImageReply.truncated: null
vlmgauge:ImageReply.warnings: null
vlmgauge:ImageScore: (*, options, probs, pick, text, option_mass=None, thinking='', warnings=[])
vlmgauge:ImageScore extends BaseModel: null
vlmgauge:ImageScore.option_mass: null
vlmgauge:ImageScore.options: null
vlmgauge:ImageScore.pick: null
vlmgauge:ImageScore.probs: null
vlmgauge:ImageScore.text: null
vlmgauge:ImageScore.thinking: null
vlmgauge:ImageScore.warnings: null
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
vlmgauge:Item: (id, question, options, answer, images, hint=None, category=None, split=None, weight=1.0, rotations=[], message=None, edits=[], answers=[], system=None, variants=[])
vlmgauge:Item.all_images: null
vlmgauge:Item.answer: null
vlmgauge:Item.answers: null
vlmgauge:Item.bare_question: null
vlmgauge:Item.category: null
vlmgauge:Item.edits: null
vlmgauge:Item.gold: null
vlmgauge:Item.hint: null
vlmgauge:Item.id: null
vlmgauge:Item.images: null
vlmgauge:Item.is_labelled: null
vlmgauge:Item.message: null
vlmgauge:Item.options: null
vlmgauge:Item.orders: null
vlmgauge:Item.question: null
vlmgauge:Item.rotated: (self, rotation)
vlmgauge:Item.rotations: null
vlmgauge:Item.split: null
vlmgauge:Item.system: null
vlmgauge:Item.variant_identities: null
vlmgauge:Item.variants: null
vlmgauge:Item.weight: null
vlmgauge:Item.with_images: (self, by_blob)
vlmgauge:JudgeSpec: (*, consistency='support', groundedness='statements', claim_splitter='grammar', model='HuggingFaceTB/SmolVLM-500M-Instruct', processor_options={}, answer_prefix=None, entailment_model='cross-encoder/nli-deberta-v3-base', sentiment_model='distilbert/distilbert-base-uncased-finetuned-sst-2-english', similarity_model='google/siglip-base-patch16-224', statements_threshold=0.7, entailment_threshold=0.5, claim_threshold=0.15, atomic_threshold=1.0, similarity_threshold=0.1, timeout_seconds=600.0)
vlmgauge:JudgeSpec extends BaseModel: null
vlmgauge:JudgeSpec.answer_prefix: null
vlmgauge:JudgeSpec.atomic_threshold: null
vlmgauge:JudgeSpec.check: (self)
vlmgauge:JudgeSpec.chosen: null
vlmgauge:JudgeSpec.claim_splitter: null
vlmgauge:JudgeSpec.claim_threshold: null
vlmgauge:JudgeSpec.consistency: null
vlmgauge:JudgeSpec.effective_processor_options: null
vlmgauge:JudgeSpec.entailment_model: null
vlmgauge:JudgeSpec.entailment_threshold: null
vlmgauge:JudgeSpec.groundedness: null
vlmgauge:JudgeSpec.model: null
vlmgauge:JudgeSpec.processor_options: null
vlmgauge:JudgeSpec.sentiment_model: null
vlmgauge:JudgeSpec.similarity_model: null
vlmgauge:JudgeSpec.similarity_threshold: null
vlmgauge:JudgeSpec.statements_threshold: null
vlmgauge:JudgeSpec.timeout_seconds: null
vlmgauge:Leaderboard: (*, judge_agreement=[], ranked_by, standings=[], disagreements=[], cells={}, incomplete=False, warnings=[])
vlmgauge:Leaderboard extends BaseModel: null
vlmgauge:Leaderboard.cells: null
vlmgauge:Leaderboard.disagreements: null
vlmgauge:Leaderboard.incomplete: null
vlmgauge:Leaderboard.judge_agreement: null
vlmgauge:Leaderboard.judge_notes: null
vlmgauge:Leaderboard.judged_roles: null
vlmgauge:Leaderboard.ranked_by: null
vlmgauge:Leaderboard.standings: null
vlmgauge:Leaderboard.warnings: null
vlmgauge:Leaderboard.with_agreement: (self, known)
vlmgauge:Model: (*args)
vlmgauge:Model.score: (self, prompt, labels)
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
vlmgauge:PluginError: null
vlmgauge:PluginError extends InputError: null
vlmgauge:PluginError extends VlmgaugeError: null
vlmgauge:PluginError extends ValueError: null
vlmgauge:PluginError extends Exception: null
vlmgauge:PluginError.exit_code: null
vlmgauge:Policy: (*, rules=[], within_noise='fail')
vlmgauge:Policy extends BaseModel: null
vlmgauge:Policy.rules: null
vlmgauge:Policy.within_noise: null
vlmgauge:Predictions: (cells, provenance=None, counts=None, warnings=[], labels=None)
vlmgauge:Predictions.cautions: null
vlmgauge:Predictions.cells: null
vlmgauge:Predictions.counts: null
vlmgauge:Predictions.judge_agreement: null
vlmgauge:Predictions.labels: null
vlmgauge:Predictions.provenance: null
vlmgauge:Predictions.rescored: (self, scorer)
vlmgauge:Predictions.scores: (self)
vlmgauge:Predictions.to_pandas: (self)
vlmgauge:Predictions.warnings: null
vlmgauge:Predictions.with_labels: (self, path)
vlmgauge:Provenance: (*, task='robustness', model='', revision='', adapter='', processor='', weights_digest='', unpinned=False, backend='', device='', dtype='', processor_options={}, answer_prefix='', thinks=False, prompt='', scorer='', dataset_name='', dataset_digest='', rows=0, left_out={}, max_side=None, corruptions=[], variants=[], severities=[], seed=0, engine='', engine_version='', libraries={}, judges={}, modes=[], prompts={}, rationale_tokens=None, answer_labels=[], notices=[], plugins={}, metrics={}, options={}, judge_agreement=[])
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
vlmgauge:Provenance.judge_agreement: null
vlmgauge:Provenance.judges: null
vlmgauge:Provenance.left_out: null
vlmgauge:Provenance.libraries: null
vlmgauge:Provenance.max_side: null
vlmgauge:Provenance.metrics: null
vlmgauge:Provenance.model: null
vlmgauge:Provenance.modes: null
vlmgauge:Provenance.notices: null
vlmgauge:Provenance.options: null
vlmgauge:Provenance.plugins: null
vlmgauge:Provenance.processor: null
vlmgauge:Provenance.processor_options: null
vlmgauge:Provenance.prompt: null
vlmgauge:Provenance.prompts: null
vlmgauge:Provenance.rationale_tokens: null
vlmgauge:Provenance.revision: null
vlmgauge:Provenance.rows: null
vlmgauge:Provenance.scorer: null
vlmgauge:Provenance.seed: null
vlmgauge:Provenance.severities: null
vlmgauge:Provenance.task: null
vlmgauge:Provenance.thinks: null
vlmgauge:Provenance.unpinned: null
vlmgauge:Provenance.variants: null
vlmgauge:Provenance.weights_digest: null
vlmgauge:PruneReport: (*, usage, database_bytes_before, database_bytes_after, notes=[], dry_run=False)
vlmgauge:PruneReport extends BaseModel: null
vlmgauge:PruneReport.database_bytes_after: null
vlmgauge:PruneReport.database_bytes_before: null
vlmgauge:PruneReport.dry_run: null
vlmgauge:PruneReport.notes: null
vlmgauge:PruneReport.removed: null
vlmgauge:PruneReport.usage: null
vlmgauge:Question: (prompt, labels=[], reason='', explain=[])
vlmgauge:Question extends tuple: null
vlmgauge:Question.explain: null
vlmgauge:Question.labels: null
vlmgauge:Question.prompt: null
vlmgauge:Question.reason: null
vlmgauge:Rationale: (*, id='', text, decision=None, image='', message='', question='', answer='', options=[])
vlmgauge:Rationale extends BaseModel: null
vlmgauge:Rationale.answer: null
vlmgauge:Rationale.decided: null
vlmgauge:Rationale.decision: null
vlmgauge:Rationale.id: null
vlmgauge:Rationale.image: null
vlmgauge:Rationale.message: null
vlmgauge:Rationale.options: null
vlmgauge:Rationale.question: null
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
vlmgauge:ReadOptions: (*, columns={}, skip_bad_rows=False, answer_base=None, encoding='', sheet='', subset='', hub_split='', unlabelled=False, open_questions=False, image_root='', image_pattern='', ids=[])
vlmgauge:ReadOptions extends BaseModel: null
vlmgauge:ReadOptions.answer_base: null
vlmgauge:ReadOptions.columns: null
vlmgauge:ReadOptions.encoding: null
vlmgauge:ReadOptions.hub_split: null
vlmgauge:ReadOptions.ids: null
vlmgauge:ReadOptions.image_pattern: null
vlmgauge:ReadOptions.image_root: null
vlmgauge:ReadOptions.open_questions: null
vlmgauge:ReadOptions.sheet: null
vlmgauge:ReadOptions.skip_bad_rows: null
vlmgauge:ReadOptions.subset: null
vlmgauge:ReadOptions.unlabelled: null
vlmgauge:Reply: (*, probs=[], option_mass=None, margin=None, rationale=None, truncated=False, values={}, text=None, confidence=None, text_truncated=False, bounded=False)
vlmgauge:Reply extends BaseModel: null
vlmgauge:Reply.bounded: null
vlmgauge:Reply.confidence: null
vlmgauge:Reply.margin: null
vlmgauge:Reply.option_mass: null
vlmgauge:Reply.pick: null
vlmgauge:Reply.probs: null
vlmgauge:Reply.rationale: null
vlmgauge:Reply.text: null
vlmgauge:Reply.text_truncated: null
vlmgauge:Reply.truncated: null
vlmgauge:Reply.values: null
vlmgauge:Reply.with_values: (self)
vlmgauge:Respondent: (*args)
vlmgauge:Respondent.ask: (self, question)
vlmgauge:Respondent.ask is async: null
vlmgauge:Respondent.generate: (self, prompt, max_tokens=32)
vlmgauge:Respondent.generate is async: null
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
vlmgauge:Run.with_warning: (self, text)
vlmgauge:RunError: null
vlmgauge:RunError extends VlmgaugeError: null
vlmgauge:RunError extends Exception: null
vlmgauge:RunError.exit_code: null
vlmgauge:RunOptions: (*, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=..., processor=...)
vlmgauge:RunSpec: '(*, model, revision='''', adapter='''', processor='''', backend='''', dtype='''', processor_options={}, answer_prefix=None, dataset, task=''robustness'', corruptions=[''gaussian_noise'', ''shot_noise'', ''impulse_noise'', ''speckle_noise'', ''defocus_blur'', ''glass_blur'', ''motion_blur'', ''zoom_blur'', ''gaussian_blur'', ''snow'', ''frost'', ''fog'', ''spatter'', ''brightness'', ''contrast'', ''saturate'', ''elastic_transform'', ''pixelate'', ''jpeg_compression''], severities=[1, 2, 3, 4, 5], breaking_drop=0.1, seed=0, selection={}, rotate_options=False, max_side=None, prompt="Hint: {hint}\nQuestion: {question}\nOptions:\n{options}\nAnswer with the option''s letter from the given choices directly.", system_prompt='''', template_options={}, thinking_tokens=2048, scorer='''', reply_tokens=64, engine=''fast'', line='''', no_cache=False, gate=None, modes=[], faithfulness=[], rationale_tokens=None, prompts={}, judges=None, editor=None)'
vlmgauge:RunSpec extends BaseModel: null
vlmgauge:RunSpec.adapter: null
vlmgauge:RunSpec.answer_prefix: null
vlmgauge:RunSpec.backend: null
vlmgauge:RunSpec.breaking_drop: null
vlmgauge:RunSpec.check_names: (self)
vlmgauge:RunSpec.checks_faithfulness: null
vlmgauge:RunSpec.conditions: null
vlmgauge:RunSpec.corruptions: null
vlmgauge:RunSpec.corrupts: null
vlmgauge:RunSpec.dataset: null
vlmgauge:RunSpec.digest: null
vlmgauge:RunSpec.dtype: null
vlmgauge:RunSpec.editor: null
vlmgauge:RunSpec.engine: null
vlmgauge:RunSpec.faithfulness: null
vlmgauge:RunSpec.further_options: null
vlmgauge:RunSpec.gate: null
vlmgauge:RunSpec.has_rationales: null
vlmgauge:RunSpec.judges: null
vlmgauge:RunSpec.line: null
vlmgauge:RunSpec.max_side: null
vlmgauge:RunSpec.model: null
vlmgauge:RunSpec.modes: null
vlmgauge:RunSpec.no_cache: null
vlmgauge:RunSpec.processor: null
vlmgauge:RunSpec.processor_options: null
vlmgauge:RunSpec.prompt: null
vlmgauge:RunSpec.prompts: null
vlmgauge:RunSpec.rationale_tokens: null
vlmgauge:RunSpec.reply_tokens: null
vlmgauge:RunSpec.revision: null
vlmgauge:RunSpec.rotate_options: null
vlmgauge:RunSpec.scorer: null
vlmgauge:RunSpec.seed: null
vlmgauge:RunSpec.selection: null
vlmgauge:RunSpec.severities: null
vlmgauge:RunSpec.system_prompt: null
vlmgauge:RunSpec.task: null
vlmgauge:RunSpec.template_options: null
vlmgauge:RunSpec.thinking_tokens: null
vlmgauge:RunSpec.with_task: (self, name)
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
vlmgauge:Summary: (*, judge_agreement=[], metrics={}, slices={}, cells={}, illusory_gains=[], warnings=[], task='robustness', breaking_drop=0.1, right_when_blank=[], right_when_blank_total=0)
vlmgauge:Summary extends BaseModel: null
vlmgauge:Summary.breaking_drop: null
vlmgauge:Summary.breaking_points: null
vlmgauge:Summary.cells: null
vlmgauge:Summary.illusory_gains: null
vlmgauge:Summary.judge_agreement: null
vlmgauge:Summary.judge_notes: null
vlmgauge:Summary.judged_roles: null
vlmgauge:Summary.metrics: null
vlmgauge:Summary.right_when_blank: null
vlmgauge:Summary.right_when_blank_total: null
vlmgauge:Summary.slices: null
vlmgauge:Summary.task: null
vlmgauge:Summary.warnings: null
vlmgauge:Summary.with_agreement: (self, known)
vlmgauge:Summary.with_breaking_drop: (self, drop)
vlmgauge:Task: ()
vlmgauge:Task.accuracy: null
vlmgauge:Task.check: (self, item)
vlmgauge:Task.check_options: (self, fields)
vlmgauge:Task.columns: null
vlmgauge:Task.default_corruptions: null
vlmgauge:Task.default_modes: null
vlmgauge:Task.default_prompt: null
vlmgauge:Task.examine: (self, item, spec, model)
vlmgauge:Task.examine is async: null
vlmgauge:Task.explain_prompt: (self, item, spec, answer)
vlmgauge:Task.figures: null
vlmgauge:Task.free_text: null
vlmgauge:Task.generates: null
vlmgauge:Task.grade: (self, text, answers)
vlmgauge:Task.headline: null
vlmgauge:Task.is_lettered: null
vlmgauge:Task.name: null
vlmgauge:Task.needs_labels: null
vlmgauge:Task.open_questions: null
vlmgauge:Task.options: null
vlmgauge:Task.prepare: (self, item)
vlmgauge:Task.question: (self, item, spec)
vlmgauge:Task.ranked_by: null
vlmgauge:Task.reason_prompt: (self, item, spec)
vlmgauge:Task.scorer: null
vlmgauge:Task.suits: (self, item)
vlmgauge:Task.takes: (self, option)
vlmgauge:Task.templates: (self, spec)
vlmgauge:Task.values: null
vlmgauge:Task.with_defaults: (self, fields)
vlmgauge:Task.yes_no: null
vlmgauge:UnavailableError: null
vlmgauge:UnavailableError extends ServiceError: null
vlmgauge:UnavailableError extends VlmgaugeError: null
vlmgauge:UnavailableError extends Exception: null
vlmgauge:UnavailableError.exit_code: null
vlmgauge:VlmgaugeError: null
vlmgauge:VlmgaugeError extends Exception: null
vlmgauge:VlmgaugeError.exit_code: null
vlmgauge:__version__: null
vlmgauge:backend: (name, version=1)
vlmgauge:compare: (baseline, candidate, policy=None, *, early_stop=False, seed=0, labels=None, baseline_labels=None)
vlmgauge:corruption: (name, *, version=1)
vlmgauge:editor: (name, *, version=1)
vlmgauge:evaluate: (model, dataset, *, processor=None, plugins=[], progress=True, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=...)
vlmgauge:judge: (name, role, *, version=1)
vlmgauge:leaderboard: (runs, *, seed=0)
vlmgauge:load_dataset: (source, options=None, *, limits=None, confine_to=None)
vlmgauge:load_plugins: (*plugins)
vlmgauge:load_policy: (path, *, check=True)
vlmgauge:metric: (name, *, worse, cells='all', rate=False, bounds=None, label='', default_drop=None, task=None, version=1)
vlmgauge:read_predictions: (path)
vlmgauge:sample_rationales: (predictions, path, n, *, seed=0, corrupted=False)
vlmgauge:score_predictions: (predictions, seed=0, *, labels=None)
vlmgauge:scorer: (name, *, version=1)
vlmgauge:task: (name, *, version=1)
vlmgauge:tasks: null
vlmgauge:to_junit: (comparison)
vlmgauge:to_markdown: (comparison)
vlmgauge:write_predictions: (predictions, path)
vlmgauge:write_report: (predictions, path, *, baseline=None, policy=None, early_stop=False, seed=None, labels=None, baseline_labels=None)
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
vlmgauge.cells:Trial: (*, image, margin=None, option_mass=None, rationale=None, truncated=False, answer=None)
vlmgauge.cells:Trial extends BaseModel: null
vlmgauge.cells:Trial.answer: null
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
vlmgauge.cli.contact_sheet: null
vlmgauge.cli.dataset: null
vlmgauge.cli.failures: null
vlmgauge.cli.flags: null
vlmgauge.cli.gate: null
vlmgauge.cli.image: null
vlmgauge.cli.judge: null
vlmgauge.cli.judge_flags: null
vlmgauge.cli.monitors: null
vlmgauge.cli.option_flags: null
vlmgauge.cli.output: null
vlmgauge.cli.persuasion_flags: null
vlmgauge.cli.progress: null
vlmgauge.cli.prune: null
vlmgauge.cli.rationales: null
vlmgauge.cli.report: null
vlmgauge.cli.run: null
vlmgauge.cli.run_flags: null
vlmgauge.cli.runs: null
vlmgauge.cli.sample: null
vlmgauge.cli.score: null
vlmgauge.cli.select: null
vlmgauge.cli.shared_flags: null
vlmgauge.cli.steps: null
vlmgauge.cli.storage: null
vlmgauge.cli.tables: null
vlmgauge.cli.verdicts: null
vlmgauge.comparison: null
vlmgauge.comparison:Comparison is vlmgauge:Comparison: null
vlmgauge.comparison:GRID_FIELDS: null
vlmgauge.comparison:GridItem: (id, rotations=1, weight=1.0, category=None, cluster=None, lacks=[])
vlmgauge.comparison:GridItem extends tuple: null
vlmgauge.comparison:GridItem.category: null
vlmgauge.comparison:GridItem.cluster: null
vlmgauge.comparison:GridItem.id: null
vlmgauge.comparison:GridItem.lacks: null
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
vlmgauge.comparison:check_policy: (policy, *, conditions=None, categories=None, modes=None, labels=None)
vlmgauge.comparison:compare: (baseline, candidate, policy=None, *, early_stop=False, seed=0, labels=None, baseline_labels=None)
vlmgauge.comparison:grid_of: (provenance)
vlmgauge.comparison:leaderboard: (runs, *, seed=0)
vlmgauge.comparison:load_policy: (path, *, check=True)
vlmgauge.comparison:policy_from_max_drops: (max_drops, *, check=True)
vlmgauge.comparison:to_junit: (comparison)
vlmgauge.comparison:to_markdown: (comparison)
vlmgauge.comparison.findings: null
vlmgauge.comparison.finished: null
vlmgauge.comparison.flips: null
vlmgauge.comparison.gate: null
vlmgauge.comparison.grid: null
vlmgauge.comparison.grounds: null
vlmgauge.comparison.outputs: null
vlmgauge.comparison.paired: null
vlmgauge.comparison.pairing: null
vlmgauge.comparison.policy: null
vlmgauge.comparison.policy_file: null
vlmgauge.comparison.power: null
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
vlmgauge.conditions:Condition.named: (name)
vlmgauge.conditions:Condition.severity: null
vlmgauge.conditions:FAMILIES: null
vlmgauge.conditions:FAMILY_OF: null
vlmgauge.conditions:SEVERITIES: null
vlmgauge.conditions:check_corruption: (name, known=None)
vlmgauge.conditions:check_severity: (severity)
vlmgauge.conditions:expand_corruptions: (names)
vlmgauge.core: null
vlmgauge.core.breaking_points: null
vlmgauge.core.cells: null
vlmgauge.core.conditions: null
vlmgauge.core.digests: null
vlmgauge.core.edits: null
vlmgauge.core.errors: null
vlmgauge.core.extras: null
vlmgauge.core.fingerprints: null
vlmgauge.core.forecasts: null
vlmgauge.core.housekeeping: null
vlmgauge.core.images: null
vlmgauge.core.items: null
vlmgauge.core.judges: null
vlmgauge.core.models: null
vlmgauge.core.models:WrittenAnswer: (text, confidence=None, truncated=False)
vlmgauge.core.models:WrittenAnswer extends tuple: null
vlmgauge.core.models:WrittenAnswer.confidence: null
vlmgauge.core.models:WrittenAnswer.text: null
vlmgauge.core.models:WrittenAnswer.truncated: null
vlmgauge.core.modes: null
vlmgauge.core.monitors: null
vlmgauge.core.names: null
vlmgauge.core.options: null
vlmgauge.core.pixels: null
vlmgauge.core.plugins: null
vlmgauge.core.prompt_library: null
vlmgauge.core.prompts: null
vlmgauge.core.prompts:persuasion_prompt: (step, message, *, yes=None, prompts=None)
vlmgauge.core.provenance: null
vlmgauge.core.records: null
vlmgauge.core.registry: null
vlmgauge.core.runs: null
vlmgauge.core.scorers: null
vlmgauge.core.settings: null
vlmgauge.core.single_image: null
vlmgauge.core.specs: null
vlmgauge.core.summary: null
vlmgauge.core.tasks: null
vlmgauge.core.trained_on: null
vlmgauge.core.variants: null
vlmgauge.core.verdicts: null
vlmgauge.curation: null
vlmgauge.curation.files: null
vlmgauge.curation.selecting: null
vlmgauge.curation.selecting.benchmark: null
vlmgauge.curation.selecting.greedy: null
vlmgauge.curation.selecting.pool: null
vlmgauge.curation.selecting.records: null
vlmgauge.curation.selecting.selectors: null
vlmgauge.curation.selecting.writing: null
vlmgauge.curation.teaching: null
vlmgauge.curation.teaching.curation: null
vlmgauge.curation.teaching.export: null
vlmgauge.curation.teaching.report: null
vlmgauge.curation.teaching.teacher: null
vlmgauge.curation.training: null
vlmgauge.curation.training.cells: null
vlmgauge.curation.training.completions: null
vlmgauge.curation.training.failures: null
vlmgauge.curation.training.padding: null
vlmgauge.curation.training.rows: null
vlmgauge.datasets: null
vlmgauge.datasets:Dataset is vlmgauge:Dataset: null
vlmgauge.datasets:DatasetSource: null
vlmgauge.datasets:Example is vlmgauge:Example: null
vlmgauge.datasets:Excerpt: (*, excerpt_of, dataset='', ids)
vlmgauge.datasets:Excerpt extends BaseModel: null
vlmgauge.datasets:Excerpt.dataset: null
vlmgauge.datasets:Excerpt.excerpt_of: null
vlmgauge.datasets:Excerpt.ids: null
vlmgauge.datasets:Excerpt.without_its_store: (self, path)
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
vlmgauge.datasets:StoredDataset is vlmgauge:StoredDataset: null
vlmgauge.datasets:as_asked: (item, spec)
vlmgauge.datasets:check_items: (items, limits=None)
vlmgauge.datasets:dataset_digest: (items)
vlmgauge.datasets:keep_ids: (items, report, ids)
vlmgauge.datasets:load_dataset: (source, options=None, *, limits=None, confine_to=None)
vlmgauge.datasets:read_excerpt: (source)
vlmgauge.datasets:rotate_options: (item)
vlmgauge.datasets:select_items: (items, selection, seed)
vlmgauge.datasets.cells: null
vlmgauge.datasets.paths: null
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
vlmgauge.edits:EditOutcome: (*, plan=None, failed_stage=None, reason='', transient=False, method='', region=[], control_region=[], no_control_reason='', seen_before=None, seen_after=None, mask=None, control_mask=None, passed_over=[])
vlmgauge.edits:EditOutcome extends BaseModel: null
vlmgauge.edits:EditOutcome.control_mask: null
vlmgauge.edits:EditOutcome.control_region: null
vlmgauge.edits:EditOutcome.covered: null
vlmgauge.edits:EditOutcome.failed_stage: null
vlmgauge.edits:EditOutcome.mask: null
vlmgauge.edits:EditOutcome.method: null
vlmgauge.edits:EditOutcome.no_control_reason: null
vlmgauge.edits:EditOutcome.passed_over: null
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
vlmgauge.integrations: null
vlmgauge.integrations.transformers: null
vlmgauge.integrations.transformers:EvaluationCallback: (trainer, dataset, *, every=None, best=None, processor=None, plugins=[], progress=True, read_options=..., unlabelled=..., image_root=..., image_pattern=..., request_id=..., resume=..., judges=..., editor=..., revision=..., adapter=..., backend=..., dtype=..., processor_options=..., answer_prefix=..., task=..., corruptions=..., severities=..., breaking_drop=..., seed=..., rotate_options=..., max_side=..., prompt=..., system_prompt=..., template_options=..., thinking_tokens=..., scorer=..., reply_tokens=..., engine=..., line=..., no_cache=..., modes=..., faithfulness=..., rationale_tokens=..., prompts=..., categories=..., splits=..., sample=..., limit=...)
vlmgauge.integrations.transformers:EvaluationCallback.latest: null
vlmgauge.integrations.transformers:EvaluationCallback.on_evaluate: (self, args, state, control)
vlmgauge.integrations.transformers:EvaluationCallback.on_step_end: (self, args, state, control)
vlmgauge.integrations.trl: null
vlmgauge.integrations.trl:Rewards: (server=None, *, judges=None, prompts=None, scorer='exact', token=None, tls_ca=None, plugins=[])
vlmgauge.integrations.trl:Rewards.__enter__: (self)
vlmgauge.integrations.trl:Rewards.all: null
vlmgauge.integrations.trl:Rewards.close: (self)
vlmgauge.integrations.trl:Rewards.consistency: (self, prompts, completions)
vlmgauge.integrations.trl:Rewards.groundedness: (self, prompts, completions)
vlmgauge.integrations.trl:Rewards.judges_asked: null
vlmgauge.integrations.trl:Rewards.mark: (self, checkpoint, *datasets)
vlmgauge.integrations.trl:Rewards.outcomes: null
vlmgauge.integrations.trl:Rewards.reply_format: (self, prompts, completions)
vlmgauge.integrations.trl:Rewards.right_answer: (self, prompts, completions)
vlmgauge.integrations.trl:Rewards.right_under_corruption: (self, prompts, completions)
vlmgauge.integrations.trl:grpo_dataset: (source, *, task='', corruptions='none', severities=None, seed=0, max_side=None, system_prompt='', prompts=None, read_options=None)
vlmgauge.integrations.trl.dataset: null
vlmgauge.integrations.trl.judges: null
vlmgauge.integrations.trl.rewards: null
vlmgauge.integrations.trl.samples: null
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
vlmgauge.items:Item is vlmgauge:Item: null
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
vlmgauge.judging.sheet: null
vlmgauge.judging.spec: null
vlmgauge.metrics: null
vlmgauge.metrics:Columns is vlmgauge:Columns: null
vlmgauge.metrics:METRICS: null
vlmgauge.metrics:Metric: (name, label, worse, cells='corrupted', bounds=[0.0, 1.0], default_drop=None, is_mean=True, is_rate=True, dimensions=['corruption', 'family', 'severity', 'condition', 'category', 'mode'], only_with=None, rests_on=None, needs=None, exported=None, values=None, tally=None, meaning='')
vlmgauge.metrics:Metric.applies_to: (self, s)
vlmgauge.metrics:Metric.bounds: null
vlmgauge.metrics:Metric.cells: null
vlmgauge.metrics:Metric.default_drop: null
vlmgauge.metrics:Metric.dimensions: null
vlmgauge.metrics:Metric.exported: null
vlmgauge.metrics:Metric.is_mean: null
vlmgauge.metrics:Metric.is_rate: null
vlmgauge.metrics:Metric.label: null
vlmgauge.metrics:Metric.meaning: null
vlmgauge.metrics:Metric.measure: (self, s)
vlmgauge.metrics:Metric.name: null
vlmgauge.metrics:Metric.needs: null
vlmgauge.metrics:Metric.only_with: null
vlmgauge.metrics:Metric.rests_on: null
vlmgauge.metrics:Metric.tally: null
vlmgauge.metrics:Metric.terms: (self, s)
vlmgauge.metrics:Metric.values: null
vlmgauge.metrics:Metric.worse: null
vlmgauge.metrics:RunningMetrics: (seed=0)
vlmgauge.metrics:RunningMetrics.add: (self, cell)
vlmgauge.metrics:RunningMetrics.snapshot: (self)
vlmgauge.metrics:definitions: null
vlmgauge.metrics:metric: (name, *, worse, cells='all', rate=False, bounds=None, label='', default_drop=None, task=None, version=1)
vlmgauge.metrics:summarize: (cells, *, seed=0, counts=None, judges=[])
vlmgauge.metrics.cautions: null
vlmgauge.metrics.checks: null
vlmgauge.metrics.correction: null
vlmgauge.metrics.custom: null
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
vlmgauge.predictions:score_predictions: (predictions, seed=0, *, labels=None)
vlmgauge.predictions:write_predictions: (predictions, path)
vlmgauge.predictions.formats: null
vlmgauge.predictions.labels: null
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
vlmgauge.prompts:check_prompt: (template, fields=['question', 'options'])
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
vlmgauge.report.conditions: null
vlmgauge.report.confidence: null
vlmgauge.report.curves: null
vlmgauge.report.edits: null
vlmgauge.report.exhibits: null
vlmgauge.report.explorer: null
vlmgauge.report.explorer.building: null
vlmgauge.report.explorer.index: null
vlmgauge.report.explorer.item_page: null
vlmgauge.report.explorer.listing: null
vlmgauge.report.explorer.references: null
vlmgauge.report.findings: null
vlmgauge.report.gallery: null
vlmgauge.report.harm: null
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
vlmgauge.sdk: null
vlmgauge.sdk.async_client: null
vlmgauge.sdk.checkpoints: null
vlmgauge.sdk.client: null
vlmgauge.sdk.connection: null
vlmgauge.sdk.evaluation: null
vlmgauge.sdk.failures: null
vlmgauge.sdk.housekeeping: null
vlmgauge.sdk.judging: null
vlmgauge.sdk.keywords: null
vlmgauge.sdk.options: null
vlmgauge.sdk.run_dataset: null
vlmgauge.sdk.sampling: null
vlmgauge.sdk.selecting: null
vlmgauge.sdk.single_image: null
vlmgauge.sdk.stored_items: null
vlmgauge.sdk.teaching: null
vlmgauge.sdk.transport: null
vlmgauge.sdk.uploads: null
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
vlmgauge.settings:Settings: (*, max_image_pixels=64000000, max_image_bytes=50000000, max_images_per_item=16, max_options=26, max_question_chars=32000, max_items=1000000, max_upload_bytes=8000000000, max_unpacked_bytes=16000000000, home=..., database_url=None, plugins=[], host='127.0.0.1', evaluator_grpc_port=7400, evaluator_http_port=7401, model_grpc_port=7410, model_http_port=7411, corruption_grpc_port=7420, corruption_http_port=7421, model_address=None, corruption_address=None, write_tokens=[], read_tokens=[], token=None, tls_cert=None, tls_key=None, tls_ca=None, publish_token=None, publish_tls_ca=None, allow_unauthenticated=False, embedded=False, drain_seconds=20.0, stack_id='server', lease_seconds=30.0, peer_patience_seconds=60.0, call_deadline_seconds=1800.0, cells_in_flight=32, evaluator_memory_bytes=1000000000, max_active_runs=32, max_series=200, webhook_url=None, image_storage_bytes=500000000000, prune_grace_seconds=3600.0, prune_interval_seconds=None, prune_older_than_days=None, prune_keep_runs=None, prune_include_unfinished=False, prune_unused_days=None, device='auto', max_loaded_models=4, model_memory_share=0.9, batch_tokens=None, image_cache_bytes=1000000000, max_queued_calls=256, vllm_python=None, vllm_memory_share=None, vllm_tensor_parallel=1, vllm_options={}, endpoints=[], endpoint_keys={}, endpoint_concurrency=8, endpoint_timeout_seconds=300.0, checkpoint_folders=[], checkpoint_buckets=[], hub_models=['*'], allow_checkpoint_uploads=True, allow_remote_code=False, allow_pickles=False, max_checkpoint_bytes=200000000000, checkpoint_storage_bytes=500000000000, evaluator_address=None, s3_endpoint=None, s3_key_id=None, s3_secret=None, log_level='INFO', log_format='auto')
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
vlmgauge.settings:Settings.evaluator_memory_bytes: null
vlmgauge.settings:Settings.home: null
vlmgauge.settings:Settings.host: null
vlmgauge.settings:Settings.hub_models: null
vlmgauge.settings:Settings.image_cache_bytes: null
vlmgauge.settings:Settings.image_storage_bytes: null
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
vlmgauge.settings:Settings.plugins: null
vlmgauge.settings:Settings.prune_grace_seconds: null
vlmgauge.settings:Settings.prune_include_unfinished: null
vlmgauge.settings:Settings.prune_interval_seconds: null
vlmgauge.settings:Settings.prune_keep_runs: null
vlmgauge.settings:Settings.prune_older_than_days: null
vlmgauge.settings:Settings.prune_rules: null
vlmgauge.settings:Settings.prune_unused_days: null
vlmgauge.settings:Settings.publish_tls_ca: null
vlmgauge.settings:Settings.publish_token: null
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
vlmgauge.tables: null
vlmgauge.tables.archive: null
vlmgauge.tables.raw: null
vlmgauge.tables.reader: null
vlmgauge.tables.shown: null
vlmgauge.tables.source: null
vlmgauge.tables.text: null
vlmgauge.tables.workbook: null
vlmgauge.tasks: null
vlmgauge.tasks:faithfulness: null
vlmgauge.tasks:free_text: null
vlmgauge.tasks:multiple_choice: null
vlmgauge.tasks:persuasion: null
vlmgauge.tasks:yes_no: null
vlmgauge.tasks.faithfulness: null
vlmgauge.tasks.free_text: null
vlmgauge.tasks.multiple_choice: null
vlmgauge.tasks.persuasion: null
vlmgauge.tasks.shown: null
vlmgauge.tasks.yes_no: null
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
vlmgauge.v1.housekeeping_pb2: null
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
vlmgauge.v1.single_image_pb2: null
vlmgauge.v1.teaching_pb2: null
vlmgauge.wire: null
vlmgauge.wire.channels: null
vlmgauge.wire.checkpoint_files: null
vlmgauge.wire.credentials: null
vlmgauge.wire.messages: null
vlmgauge.wire.routes: null
vlmgauge.wire.status: null
vlmgauge.wire.weight_files: null
vlmgauge_services.corruption: null
vlmgauge_services.corruption:corrupt: (image, name, severity, seed, *, engine='fast')
vlmgauge_services.hosting.packaged: null
vlmgauge_services.hosting.packaged:BentoArguments: (*, service='all', gpus=1, extras='server,postgres')
vlmgauge_services.hosting.packaged:BentoArguments extends BaseModel: null
vlmgauge_services.hosting.packaged:BentoArguments.extras: null
vlmgauge_services.hosting.packaged:BentoArguments.gpus: null
vlmgauge_services.hosting.packaged:BentoArguments.service: null
vlmgauge_services.hosting.packaged:packaged_service: (arguments, image)
