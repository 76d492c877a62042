"""A device's round on 680 households, beside torch's plain gradient and Opacus's clipping, on one thread.

    pip install opacus
    python -m benchmarks.device_round

Ours is the gradient, clipping, noise, secure masks with their key agreements, and packing, for a fleet of
50. The floor is torch's plain gradient plus the drawing of the device's noise. The calls take turns.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import sys
import time
import warnings
from dataclasses import replace

import torch
from opacus import GradSampleModule
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping

from tests.rigs.small_studies import some_examples
from wattveil_edge.tasks.theft.task import THEFT
from wattveil_hw_profiles.steps import Steps
from wattveil_hw_profiles.watched_study import WatchedStudy
from wattveil_protocol.randomness import system_randomness
from wattveil_protocol.settings.toml_file import load_settings

ROWS, MAX_RATIO = 680, 2.5


def network():
    layers = [torch.nn.Linear(*pair) for pair in ((137, 256), (256, 128), (128, 2))]
    return torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])


def torch_calls(inputs, labels):
    loss, plain, hooked = torch.nn.CrossEntropyLoss(), network(), GradSampleModule(network())
    ghost = GradSampleModuleFastGradientClipping(network(), max_grad_norm=1.0, use_ghost_clipping=True)
    options = {"noise_multiplier": 0.0, "max_grad_norm": 1.0, "expected_batch_size": ROWS}
    hooked_optimizer = DPOptimizer(torch.optim.SGD(hooked.parameters(), 0.1), **options)
    ghost_optimizer = DPOptimizerFastGradientClipping(torch.optim.SGD(ghost.parameters(), 0.1), **options)
    ghost_loss = DPLossFastGradientClipping(ghost, ghost_optimizer, torch.nn.CrossEntropyLoss())
    return {
        "torch gradient": lambda: (plain.zero_grad(), loss(plain(inputs), labels).backward()),
        "Opacus, hooks": lambda: (
            hooked_optimizer.zero_grad(),
            loss(hooked(inputs), labels).backward(),
            hooked_optimizer.clip_and_accumulate(),
        ),
        "Opacus, ghost clipping": lambda: (
            ghost_optimizer.zero_grad(),
            ghost_loss(ghost(inputs), labels).backward(),
        ),
    }


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    examples = some_examples(ROWS)
    study = WatchedStudy(load_settings(), THEFT.trainer, examples, 50, None)
    study.run(1)
    learner = study.contributor.learner
    learner.split = replace(
        learner.split, training=examples
    )  # None is held out, so that both train on as many.
    ours = Steps(study, THEFT.trainer).of_a_round()
    calls = {name: ours[name] for name in ("train_and_clip", "noise", "secure_masks")}
    calls["drawing noise"] = lambda: system_randomness("").normal(68_482)
    calls |= torch_calls(torch.tensor(examples.features), torch.tensor(examples.targets).long())
    seconds = {name: [] for name in calls}
    for turn in range(60):
        for name, call in calls.items():
            if turn < 5 or "hooks" not in name:
                start = time.process_time()
                call()
                seconds[name].append(time.process_time() - start)
    ms = {name: 1000 * statistics.median(each) for name, each in seconds.items()}
    print(", ".join(f"{name} {each:.1f} ms" for name, each in ms.items()))
    whole, floor = (
        ms["train_and_clip"] + ms["noise"] + ms["secure_masks"],
        ms["torch gradient"] + ms["drawing noise"],
    )
    print(f"a round: {whole:.1f} ms, {whole / floor:.2f} times the floor (target: {MAX_RATIO})")
    return int(
        whole > MAX_RATIO * floor
        or ms["train_and_clip"] > min(ms["Opacus, hooks"], ms["Opacus, ghost clipping"])
    )


if __name__ == "__main__":
    sys.exit(main())
