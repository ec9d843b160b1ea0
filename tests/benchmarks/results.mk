# `make results DATA=folder` writes each figure of accuracy in docs/results.md and docs/research.md to a
# file in results/. It makes only the files that are missing or older than the shipped bundle.

MANIFEST := shared/txhound/models/default/manifest.json
WALLETS = $(foreach set,etherscan-2022 recent-2025 tsgn-2019 xblock-2019,"$(DATA)/$(set)")
TXHOUND := OMP_NUM_THREADS=1 $(BIN)/txhound
TRAINING := OMP_NUM_THREADS=1 $(BIN)/python -m txhound_training.evaluation
BACKTEST := $(TXHOUND) evaluate --backtest

# Each figure is what its command prints.
figure.bundle = cat $(MANIFEST)
figure.demo = $(TXHOUND) demo --report results/demo.html
figure.wallets = $(TXHOUND) evaluate $(WALLETS) $(BACKGROUND)
figure.attack = $(TXHOUND) evaluate $(WALLETS) --attack
figure.attack-without-self-play = rm -rf results/plain && \
	$(TXHOUND) train $(WALLETS) $(BACKGROUND) --self-play-rounds 0 --out results/plain && \
	$(TXHOUND) evaluate $(WALLETS) --attack --model results/plain
figure.ablation = $(TRAINING).ablation $(WALLETS) $(BACKGROUND)
figure.backtest = $(BACKTEST) "$(DATA)/xblock-2019" --holdout
CALIBRATED = "$(DATA)/xblock-2019" --from-block 4500000
figure.calibration = rm -rf results/tuned && \
	$(TXHOUND) calibrate $(CALIBRATED) --to-block 5900000 --alerts-per-day 0.5 --out results/tuned 2>&1 && \
	$(TXHOUND) scan $(CALIBRATED) --to-block 7000000 --model results/tuned --alerts results/tuned.jsonl 2>&1
figure.poisoning = TXHOUND_TEST_DATA="$(DATA)" $(BIN)/pytest -qs tests/library/rules/test_poisoning_samples.py
figure.own-funds = TXHOUND_TEST_DATA="$(DATA)" $(BIN)/pytest -qs tests/library/rules/test_outflow.py -k real_blocks
figure.whole-blocks = $(BIN)/python -m tests.benchmarks.whole_blocks "$(DATA)"/traffic/ethereum-*
figure.tokens = $(TXHOUND) evaluate "$(DATA)/polygon-tokens-2022" --chain polygon
figure.reported-tokens = $(BACKTEST) "$(DATA)/attacks/reported-tokens-ethereum" && \
	$(BACKTEST) "$(DATA)/attacks/reported-tokens-bsc" --chain bsc
figure.exploits = for set in ethereum derived-ethereum; do $(BACKTEST) "$(DATA)/attacks/exploits-$$set" || exit; done && \
	for set in bsc derived-bsc; do $(BACKTEST) "$(DATA)/attacks/exploits-$$set" --chain bsc || exit; done
figure.drains = $(BACKTEST) "$(DATA)/attacks/drains-ethereum"
figure.pools = $(BACKTEST) "$(DATA)/attacks/pools-polygon" --chain polygon
figure.laundering = awk -F, '$$3 == "laundering-source" { print $$4 }' "$(DATA)/attacks/laundering-ethereum.csv" \
	| sort -u > results/sources.txt && \
	$(BACKTEST) "$(DATA)/attacks/laundering-ethereum" --known results/sources.txt --as fraud
figure.ordinary-traffic = echo transaction_hash,label > results/none.csv && \
	for set in "$(DATA)"/traffic/ethereum-*; do $(BACKTEST) "$$set" --labels results/none.csv || exit; done
PAPER = $(TXHOUND) evaluate "$(DATA)/etherscan-2022" "$(DATA)/xblock-2019" --preset paper
figure.paper = $(PAPER) --seeds 3
figure.paper-log = $(PAPER) --seeds 1 --scaling log
figure.paper-quantile = $(PAPER) --seeds 1 --scaling quantile

RESULTS := $(sort $(patsubst figure.%,results/%.txt,$(filter figure.%,$(.VARIABLES))))

results/%.txt: $(MANIFEST) | .venv/.full
	$(if $(DATA),,$(error set DATA to the labelled folders))
	@mkdir -p results
	($(figure.$*)) > $@.part
	@mv $@.part $@
