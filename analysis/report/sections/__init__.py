"""The page's sections."""

from analysis.report.sections import (
    adaptation,
    classes,
    effects,
    ranking,
    searches,
    setup,
    significance,
    sot,
    summary,
    trials,
    upstreams,
)

# In the order of the page: the name of the template, the title, and the function that returns the content.
SECTIONS = {
    "target": ("The target", summary.target_section),
    "answer": ("The answer", summary.answer_section),
    "scores": ("Scores", ranking.scores_section),
    "gains": ("Gain from adaptation", adaptation.gains_section),
    "ablation": ("Ablations of SOT", sot.ablation_section),
    "winners": ("Search winners", searches.winners_section),
    "effects": ("What mattered", effects.effects_section),
    "trials": ("Trials", trials.trials_section),
    "history": ("Search history", searches.history_section),
    "sensitivity": ("Sensitivity to η and μ", sot.sensitivity_section),
    "before_after": ("Before and after", adaptation.before_after_section),
    "transport": ("Transport across emotions", sot.transport_section),
    "ranks": ("Ranks", ranking.ranks_section),
    "intervals": ("Intervals", significance.intervals_section),
    "pairs": ("Paired comparisons", significance.pairs_section),
    "confusions": ("Confusion matrices", classes.confusions_section),
    "recall": ("Recall by class", classes.recall_section),
    "layers": ("Layer weights", upstreams.layers_section),
    "cost": ("Accuracy against cost", upstreams.cost_section),
    "published": ("Published scores", ranking.published_section),
    "setup": ("What was run", setup.setup_section),
    "data": ("Data", summary.data_section),
    "failures": ("Failed runs", summary.failures_section),
}
