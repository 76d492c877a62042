"""What help, tables and figures say of the two papers. It imports nothing, so that `--help` stays quick."""

COMPARE_HELP = "Set the theft paper's accountants beside the exact one."
EXPERIMENTS_HELP = """Run an experiment: one of the theft paper's, or of the PortfolioFL-B paper's.

For theft: table-2 to table-8, figure-2, figure-3 and central-vs-local. For hvac: regime-a to regime-d,
baselines-b and ablation-b.
"""

NO_GUARANTEE = "a paper estimate, not a guarantee"
BY_ITS_ACCOUNTANT = "by the paper's accountant"
ESTIMATE_AXIS = "the paper's estimate of ε, not a guarantee"
QUOTED_COLUMN, QUOTED_KEY = "(paper)", "the paper's, quoted"
COST_MODEL = "paper's model"
