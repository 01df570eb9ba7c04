# Written by `make pin-release`. Later versions must keep all of this.
vlmgauge:
  -h: {values: 0}
  --help: {values: 0}
  --version: {values: 0}
vlmgauge baselines:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge baselines delete:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge baselines history:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge baselines list:
  -h: {values: 0}
  --help: {values: 0}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge baselines pin:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge baselines promote:
  argument 1: {values: 1, required: true}
  argument 2: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge baselines rollback:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge cache:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge cache prune:
  -h: {values: 0}
  --help: {values: 0}
  --unused-days: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge checkpoint:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge checkpoint prune:
  -h: {values: 0}
  --help: {values: 0}
  --unused-days: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge checkpoint upload:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge compare:
  argument 1: {values: 1, required: true}
  argument 2: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --max-drop: {values: 1, multiple: true}
  --policy: {values: 1}
  --within-noise:
    values: 1
    choices: [fail, inconclusive, pass]
  --early-stop: {values: 0}
  --junit: {values: 1}
  --markdown: {values: 1}
  --report: {values: 1}
  --scorer: {values: 1}
  --labels: {values: 1}
  --baseline-labels: {values: 1}
  --seed: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge corrupt:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --corruption: {values: 1}
  --corruptions: {values: 1}
  --severity: {values: 1}
  --severities: {values: 1}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --seed: {values: 1}
  --max-side: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge dataset:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge dataset show:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --unlabelled: {values: 0}
  --open-questions: {values: 0}
  --image-root: {values: 1}
  --image-pattern: {values: 1}
  --items: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
  --rotate-options: {values: 0}
  --prompt: {values: 0}
  --task: {values: 1}
  --prompt-file: {values: 1}
  --system-prompt: {values: 1}
  --plugin: {values: 1, multiple: true}
  --seed: {values: 1}
vlmgauge demo:
  argument 1: {values: -1}
  -h: {values: 0}
  --help: {values: 0}
  --task:
    values: 1
    choices: [robustness, persuasion]
  --write-to: {values: 1}
vlmgauge doctor:
  -h: {values: 0}
  --help: {values: 0}
  --model: {values: 1}
  --revision: {values: 1}
  --adapter: {values: 1}
  --processor: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --json: {values: 1}
vlmgauge failures:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --wrong: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge finetune:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --model: {values: 1, required: true}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --method:
    values: 1
    choices: [sft, grpo]
  --test-records: {values: 1}
  --corruptions: {values: 1}
  --epochs: {values: 1}
  --max-steps: {values: 1}
  --learning-rate: {values: 1}
  --batch-size: {values: 1}
  --micro-batch-size: {values: 1}
  --lora-rank: {values: 1}
  --lora-alpha: {values: 1}
  --generations: {values: 1}
  --completion-tokens: {values: 1}
  --temperature: {values: 1}
  --kl-weight: {values: 1}
  --reward: {values: 1, multiple: true}
  --task: {values: 1}
  --severities: {values: 1}
  --modes: {values: 1}
  --prompt-file: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --system-prompt: {values: 1}
  --scorer: {values: 1}
  --answer-prefix: {values: 1}
  --revision: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --processor: {values: 1}
  --max-side: {values: 1}
  --seed: {values: 1}
  --consistency-judge: {values: 1}
  --groundedness-judge: {values: 1}
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --sentiment-model: {values: 1}
  --similarity-model: {values: 1}
  --statements-threshold: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --unlabelled: {values: 0}
  --open-questions: {values: 0}
  --image-root: {values: 1}
  --image-pattern: {values: 1}
  --items: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
  --json: {values: 1}
vlmgauge gate:
  -h: {values: 0}
  --help: {values: 0}
  --baseline: {values: 1, required: true}
  --baseline-revision: {values: 1}
  --baseline-answer-prefix: {values: 1}
  --max-drop: {values: 1, multiple: true}
  --policy: {values: 1}
  --within-noise:
    values: 1
    choices: [fail, inconclusive, pass]
  --early-stop: {values: 0}
  --junit: {values: 1}
  --markdown: {values: 1}
  --model: {values: 1, required: true}
  --dataset: {values: 1, required: true}
  --revision: {values: 1}
  --adapter: {values: 1}
  --processor: {values: 1}
  --backend: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --task: {values: 1}
  --corruptions: {values: 1}
  --severities: {values: 1}
  --breaking-drop: {values: 1}
  --seed: {values: 1}
  --rotate-options: {values: 0}
  --max-side: {values: 1}
  --prompt-file: {values: 1}
  --system-prompt: {values: 1}
  --template-option: {values: 1, multiple: true}
  --thinking-tokens: {values: 1}
  --scorer: {values: 1}
  --reply-tokens: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --line: {values: 1}
  --no-cache: {values: 0}
  --modes: {values: 1}
  --faithfulness: {values: 1}
  --rationale-tokens: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --consistency-judge: {values: 1}
  --groundedness-judge: {values: 1}
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --sentiment-model: {values: 1}
  --similarity-model: {values: 1}
  --statements-threshold: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --editor: {values: 1}
  --editor-model: {values: 1}
  --editor-option: {values: 1, multiple: true}
  --editor-detector: {values: 1}
  --editor-searcher: {values: 1}
  --editor-segmenter: {values: 1}
  --request-id: {values: 1}
  --promote: {values: 1}
  --publish: {values: 1}
  --publish-token: {values: 1}
  --publish-tls-ca: {values: 1}
  --dry-run: {values: 0}
  --predictions: {values: 1}
  --report: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --unlabelled: {values: 0}
  --open-questions: {values: 0}
  --image-root: {values: 1}
  --image-pattern: {values: 1}
  --items: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
vlmgauge image:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge image corrupt:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --corruption: {values: 1}
  --corruptions: {values: 1}
  --severity: {values: 1}
  --severities: {values: 1}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --seed: {values: 1}
  --max-side: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge image generate:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --prompt: {values: 1, required: true}
  --reply-tokens: {values: 1}
  --model: {values: 1, required: true}
  --corruption: {values: 1}
  --severity: {values: 1}
  --revision: {values: 1}
  --adapter: {values: 1}
  --processor: {values: 1}
  --backend: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --system-prompt: {values: 1}
  --template-option: {values: 1, multiple: true}
  --thinking-tokens: {values: 1}
  --no-cache: {values: 0}
  --seed: {values: 1}
  --max-side: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge image score:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --question: {values: 1, required: true}
  --option: {values: 1, required: true, multiple: true}
  --hint: {values: 1}
  --task: {values: 1}
  --prompt-file: {values: 1}
  --model: {values: 1, required: true}
  --corruption: {values: 1}
  --severity: {values: 1}
  --revision: {values: 1}
  --adapter: {values: 1}
  --processor: {values: 1}
  --backend: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --system-prompt: {values: 1}
  --template-option: {values: 1, multiple: true}
  --thinking-tokens: {values: 1}
  --no-cache: {values: 0}
  --seed: {values: 1}
  --max-side: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge judge:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge judge check:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --consistency-judge: {values: 1}
  --groundedness-judge: {values: 1}
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --sentiment-model: {values: 1}
  --similarity-model: {values: 1}
  --statements-threshold: {values: 1}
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
  --plugin: {values: 1, multiple: true}
  --json: {values: 1}
vlmgauge judge sample:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  -n: {values: 1, required: true}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --corrupted: {values: 0}
  --seed: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge leaderboard:
  argument 1: {values: -1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --seed: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge monitors:
  -h: {values: 0}
  --help: {values: 0}
vlmgauge monitors delete:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge monitors list:
  -h: {values: 0}
  --help: {values: 0}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge monitors set:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --every: {values: 1, required: true}
  --max-drop: {values: 1, multiple: true}
  --policy: {values: 1}
  --within-noise:
    values: 1
    choices: [fail, inconclusive, pass]
  --model: {values: 1, required: true}
  --dataset: {values: 1, required: true}
  --revision: {values: 1}
  --adapter: {values: 1}
  --processor: {values: 1}
  --backend: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --task: {values: 1}
  --corruptions: {values: 1}
  --severities: {values: 1}
  --breaking-drop: {values: 1}
  --seed: {values: 1}
  --rotate-options: {values: 0}
  --max-side: {values: 1}
  --prompt-file: {values: 1}
  --system-prompt: {values: 1}
  --template-option: {values: 1, multiple: true}
  --thinking-tokens: {values: 1}
  --scorer: {values: 1}
  --reply-tokens: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --line: {values: 1}
  --no-cache: {values: 0}
  --modes: {values: 1}
  --faithfulness: {values: 1}
  --rationale-tokens: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --consistency-judge: {values: 1}
  --groundedness-judge: {values: 1}
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --sentiment-model: {values: 1}
  --similarity-model: {values: 1}
  --statements-threshold: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --editor: {values: 1}
  --editor-model: {values: 1}
  --editor-option: {values: 1, multiple: true}
  --editor-detector: {values: 1}
  --editor-searcher: {values: 1}
  --editor-segmenter: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --unlabelled: {values: 0}
  --open-questions: {values: 0}
  --image-root: {values: 1}
  --image-pattern: {values: 1}
  --items: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
vlmgauge prune:
  -h: {values: 0}
  --help: {values: 0}
  --older-than-days: {values: 1}
  --keep-runs: {values: 1}
  --include-unfinished: {values: 0}
  --unused-days: {values: 1}
  --dry-run: {values: 0}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge rationales:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --teacher: {values: 1, required: true}
  -o: {values: 1}
  --output: {values: 1}
  --filter: {values: 0}
  --test-share: {values: 1}
  --test-split: {values: 1}
  --max-tokens: {values: 1}
  --embedder: {values: 1}
  --consistency-judge: {values: 1}
  --groundedness-judge: {values: 1}
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --sentiment-model: {values: 1}
  --similarity-model: {values: 1}
  --statements-threshold: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --revision: {values: 1}
  --adapter: {values: 1}
  --processor: {values: 1}
  --backend: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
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
  --unlabelled: {values: 0}
  --open-questions: {values: 0}
  --image-root: {values: 1}
  --image-pattern: {values: 1}
  --items: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge report:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --labels: {values: 1}
  --seed: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge run:
  -h: {values: 0}
  --help: {values: 0}
  --model: {values: 1, required: true}
  --dataset: {values: 1, required: true}
  --revision: {values: 1}
  --adapter: {values: 1}
  --processor: {values: 1}
  --backend: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
  --processor-option: {values: 1, multiple: true}
  --answer-prefix: {values: 1}
  --task: {values: 1}
  --corruptions: {values: 1}
  --severities: {values: 1}
  --breaking-drop: {values: 1}
  --seed: {values: 1}
  --rotate-options: {values: 0}
  --max-side: {values: 1}
  --prompt-file: {values: 1}
  --system-prompt: {values: 1}
  --template-option: {values: 1, multiple: true}
  --thinking-tokens: {values: 1}
  --scorer: {values: 1}
  --reply-tokens: {values: 1}
  --engine:
    values: 1
    choices: [fast, reference]
  --line: {values: 1}
  --no-cache: {values: 0}
  --modes: {values: 1}
  --faithfulness: {values: 1}
  --rationale-tokens: {values: 1}
  --replace-prompt: {values: 1, multiple: true}
  --consistency-judge: {values: 1}
  --groundedness-judge: {values: 1}
  --claim-splitter:
    values: 1
    choices: [grammar, model]
  --judge-model: {values: 1}
  --judge-processor-option: {values: 1, multiple: true}
  --judge-answer-prefix: {values: 1}
  --entailment-model: {values: 1}
  --sentiment-model: {values: 1}
  --similarity-model: {values: 1}
  --statements-threshold: {values: 1}
  --entailment-threshold: {values: 1}
  --claim-threshold: {values: 1}
  --atomic-threshold: {values: 1}
  --similarity-threshold: {values: 1}
  --judge-timeout: {values: 1}
  --editor: {values: 1}
  --editor-model: {values: 1}
  --editor-option: {values: 1, multiple: true}
  --editor-detector: {values: 1}
  --editor-searcher: {values: 1}
  --editor-segmenter: {values: 1}
  --request-id: {values: 1}
  --promote: {values: 1}
  --publish: {values: 1}
  --publish-token: {values: 1}
  --publish-tls-ca: {values: 1}
  --dry-run: {values: 0}
  --predictions: {values: 1}
  --report: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
  --column: {values: 1, multiple: true}
  --skip-bad-rows: {values: 0}
  --answer-base: {values: 1}
  --encoding: {values: 1}
  --sheet: {values: 1}
  --subset: {values: 1}
  --hub-split: {values: 1}
  --unlabelled: {values: 0}
  --open-questions: {values: 0}
  --image-root: {values: 1}
  --image-pattern: {values: 1}
  --items: {values: 1}
  --category: {values: 1, multiple: true}
  --split: {values: 1, multiple: true}
  --sample: {values: 1}
  --limit: {values: 1}
vlmgauge runs:
  -h: {values: 0}
  --help: {values: 0}
  --limit: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge runs (alone): {}
vlmgauge runs cancel:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge runs delete:
  argument 1: {values: -1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge runs export:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  -o: {values: 1, required: true}
  --output: {values: 1, required: true}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge runs import:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge runs list:
  -h: {values: 0}
  --help: {values: 0}
  --limit: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge runs resume:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge runs show:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge runs watch:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge score:
  argument 1: {values: 1, required: true}
  -h: {values: 0}
  --help: {values: 0}
  --scorer: {values: 1}
  --labels: {values: 1}
  --breaking-drop: {values: 1}
  --seed: {values: 1}
  --json: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge select:
  argument 1: {values: -1, required: true}
  -h: {values: 0}
  --help: {values: 0}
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
  --backend: {values: 1}
  --dtype:
    values: 1
    choices: [auto, float32, bfloat16, float16]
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
  --unlabelled: {values: 0}
  --open-questions: {values: 0}
  --image-root: {values: 1}
  --image-pattern: {values: 1}
  --items: {values: 1}
  --json: {values: 1}
  --server: {values: 1, variable: VLMGAUGE_SERVER}
  --token: {values: 1}
  --tls-ca: {values: 1}
  --plugin: {values: 1, multiple: true}
vlmgauge serve:
  argument 1:
    values: -1
    choices: [model, corruption, evaluator]
  -h: {values: 0}
  --help: {values: 0}
  --host: {values: 1}
  --grpc-port: {values: 1}
  --http-port: {values: 1}
  --embedded: {values: 0}
  --plugin: {values: 1, multiple: true}
