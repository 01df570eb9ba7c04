# Written by `make pin-release`. Later versions must keep all of this.
vlmgauge:
  --version: {values: 0}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge baselines:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge baselines delete:
  argument 1: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge baselines list:
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge baselines pin:
  argument 1: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge baselines promote:
  argument 1: {values: 1, required: true}
  argument 2: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge cache:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge cache prune:
  --unused-days: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge checkpoint:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge checkpoint prune:
  --unused-days: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge checkpoint upload:
  argument 1: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge compare:
  argument 1: {values: 1, required: true}
  argument 2: {values: 1, required: true}
  --max-drop: {values: 1, multiple: true}
  --policy: {values: 1}
  --early-stop: {values: 0}
  --junit: {values: 1}
  --markdown: {values: 1}
  --report: {values: 1}
  --seed: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge corrupt:
  argument 1: {values: 1, required: true}
  --corruption:
    values: 1
    required: true
    choices: [gaussian_noise, shot_noise, impulse_noise, speckle_noise, defocus_blur, glass_blur, motion_blur, zoom_blur, gaussian_blur, snow, frost, fog, spatter, brightness, contrast, saturate, elastic_transform, pixelate, jpeg_compression, none]
  --severity: {values: 1}
  --seed: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --max-side: {values: 1}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge dataset:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge dataset show:
  argument 1: {values: 1, required: true}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
  --rotate-options: {values: 0}
  --seed: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge demo:
  argument 1: {values: -1}
  --task:
    values: 1
    choices: [robustness, persuasion]
  --write-to: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge finetune:
  argument 1: {values: 1, required: true}
  --model: {values: 1, required: true}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --test-records: {values: 1}
  --epochs: {values: 1}
  --max-steps: {values: 1}
  --learning-rate: {values: 1}
  --batch-size: {values: 1}
  --micro-batch-size: {values: 1}
  --lora-rank: {values: 1}
  --lora-alpha: {values: 1}
  --modes: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --revision: {values: 1}
  --dtype:
    values: 1
    choices: [float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --max-side: {values: 1}
  --seed: {values: 1}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --json: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge gate:
  --baseline: {values: 1, required: true}
  --baseline-revision: {values: 1}
  --baseline-answer-prefix: {values: 1}
  --max-drop: {values: 1, multiple: true}
  --policy: {values: 1}
  --early-stop: {values: 0}
  --junit: {values: 1}
  --markdown: {values: 1}
  --model: {values: 1, required: true}
  --dataset: {values: 1, required: true}
  --task:
    values: 1
    choices: [robustness, persuasion]
  --corruptions: {values: 1}
  --severities: {values: 1}
  --seed: {values: 1}
  --revision: {values: 1}
  --adapter: {values: 1}
  --backend:
    values: 1
    choices: [auto, transformers, vllm]
  --dtype:
    values: 1
    choices: [float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --prompt-file: {values: 1}
  --max-side: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --modes: {values: 1}
  --faithfulness: {values: 1}
  --rationale-tokens: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --consistency-judge:
    values: 1
    choices: [entailment, llm, none]
  --groundedness-judge:
    values: 1
    choices: [atomic, direct, similarity, none]
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --similarity-model: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --editor:
    values: 1
    choices: [inpaint, diffusers, endpoint, dataset]
  --editor-model: {values: 1}
  --editor-option: {values: 1, multiple: true}
  --editor-detector: {values: 1}
  --editor-searcher: {values: 1}
  --line: {values: 1}
  --no-cache: {values: 0}
  --request-id: {values: 1}
  --promote: {values: 1}
  --publish: {values: 1}
  --predictions: {values: 1}
  --report: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
  --rotate-options: {values: 0}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge judge:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge judge check:
  argument 1: {values: 1, required: true}
  --consistency-judge:
    values: 1
    choices: [entailment, llm, none]
  --groundedness-judge:
    values: 1
    choices: [atomic, direct, similarity, none]
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --similarity-model: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --no-cache: {values: 0}
  --seed: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --json: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge leaderboard:
  argument 1: {values: -1, required: true}
  --seed: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge monitors:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge monitors delete:
  argument 1: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge monitors list:
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge monitors set:
  argument 1: {values: 1, required: true}
  --every: {values: 1, required: true}
  --max-drop: {values: 1, multiple: true}
  --policy: {values: 1}
  --model: {values: 1, required: true}
  --dataset: {values: 1, required: true}
  --task:
    values: 1
    choices: [robustness, persuasion]
  --corruptions: {values: 1}
  --severities: {values: 1}
  --seed: {values: 1}
  --revision: {values: 1}
  --adapter: {values: 1}
  --backend:
    values: 1
    choices: [auto, transformers, vllm]
  --dtype:
    values: 1
    choices: [float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --prompt-file: {values: 1}
  --max-side: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --modes: {values: 1}
  --faithfulness: {values: 1}
  --rationale-tokens: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --consistency-judge:
    values: 1
    choices: [entailment, llm, none]
  --groundedness-judge:
    values: 1
    choices: [atomic, direct, similarity, none]
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --similarity-model: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --editor:
    values: 1
    choices: [inpaint, diffusers, endpoint, dataset]
  --editor-model: {values: 1}
  --editor-option: {values: 1, multiple: true}
  --editor-detector: {values: 1}
  --editor-searcher: {values: 1}
  --line: {values: 1}
  --no-cache: {values: 0}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
  --rotate-options: {values: 0}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge rationales:
  argument 1: {values: 1, required: true}
  --teacher: {values: 1, required: true}
  -o: {values: 1}
  --output: {values: 1}
  --filter: {values: 0}
  --test-share: {values: 1}
  --test-split: {values: 1}
  --max-tokens: {values: 1}
  --embedder: {values: 1}
  --consistency-judge:
    values: 1
    choices: [entailment, llm, none]
  --groundedness-judge:
    values: 1
    choices: [atomic, direct, similarity, none]
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --similarity-model: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --revision: {values: 1}
  --adapter: {values: 1}
  --backend:
    values: 1
    choices: [auto, transformers, vllm]
  --dtype:
    values: 1
    choices: [float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --max-side: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --seed: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge report:
  argument 1: {values: 1, required: true}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --seed: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge run:
  --model: {values: 1, required: true}
  --dataset: {values: 1, required: true}
  --task:
    values: 1
    choices: [robustness, persuasion]
  --corruptions: {values: 1}
  --severities: {values: 1}
  --seed: {values: 1}
  --revision: {values: 1}
  --adapter: {values: 1}
  --backend:
    values: 1
    choices: [auto, transformers, vllm]
  --dtype:
    values: 1
    choices: [float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --prompt-file: {values: 1}
  --max-side: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --modes: {values: 1}
  --faithfulness: {values: 1}
  --rationale-tokens: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --consistency-judge:
    values: 1
    choices: [entailment, llm, none]
  --groundedness-judge:
    values: 1
    choices: [atomic, direct, similarity, none]
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --similarity-model: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --editor:
    values: 1
    choices: [inpaint, diffusers, endpoint, dataset]
  --editor-model: {values: 1}
  --editor-option: {values: 1, multiple: true}
  --editor-detector: {values: 1}
  --editor-searcher: {values: 1}
  --line: {values: 1}
  --no-cache: {values: 0}
  --request-id: {values: 1}
  --promote: {values: 1}
  --publish: {values: 1}
  --predictions: {values: 1}
  --report: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
  --rotate-options: {values: 0}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs:
  --limit: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs (alone): {}
vlmgauge runs cancel:
  argument 1: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs delete:
  argument 1: {values: -1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs export:
  argument 1: {values: 1, required: true}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs import:
  argument 1: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs list:
  --limit: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs resume:
  argument 1: {values: 1, required: true}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs show:
  argument 1: {values: 1, required: true}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge runs watch:
  argument 1: {values: 1, required: true}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge score:
  argument 1: {values: 1, required: true}
  --seed: {values: 1}
  --json: {values: 1}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge select:
  argument 1: {values: -1, required: true}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --selector: {values: 1, multiple: true}
  --from: {values: 1, multiple: true}
  --size: {values: 1}
  --kappa-weight: {values: 1}
  --diversity-weight: {values: 1}
  --pool: {values: 1}
  --image-embedder: {values: 1}
  --text-embedder: {values: 1}
  --skip-incomplete: {values: 0}
  --corruptions: {values: 1}
  --severities: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --max-side: {values: 1}
  --backend:
    values: 1
    choices: [auto, transformers, vllm]
  --dtype:
    values: 1
    choices: [float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --prompt-file: {values: 1}
  --no-cache: {values: 0}
  --seed: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  -h: {values: 0}
  --help: {values: 0}
vlmgauge serve:
  argument 1:
    values: -1
    choices: [model, corruption, evaluator]
  --host: {values: 1}
  --grpc-port: {values: 1}
  --http-port: {values: 1}
  --embedded: {values: 0}
  -h: {values: 0}
  --help: {values: 0}
