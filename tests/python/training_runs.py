"""One training run in a plain loop, in Lightning and in the Hugging Face Trainer.

Each has dropout, shuffling and a scheduler, resumes if its folder has a checkpoint, and returns the
step that it started from and a digest of the final weights.
"""

import hashlib
import os
from dataclasses import dataclass

import lightning
import torch
import transformers
from torchdata.stateful_dataloader import StatefulDataLoader

import ckptdb

BATCHES = 3
STEPS = 8


@dataclass
class Setting:
    folder: str
    every: int = 1
    """Steps between checkpoints, or 0 for none."""
    is_small: bool = True
    seed: int = 0
    stop_at: int | None = None

    def build(self):
        transformers.set_seed(self.seed)
        if self.is_small:
            config = transformers.GPT2Config(vocab_size=99, n_embd=8, n_layer=1, n_head=1)
            return transformers.GPT2LMHeadModel(config).train()
        return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()

    def begin(self, step):
        if step == self.stop_at:
            self.stop()

    def stop(self):
        raise InterruptedError


def examples():
    tokens = torch.randint(99, (2 * BATCHES, 8), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": row, "labels": row} for row in tokens]


def optimize(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    return optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)


def digest(model):
    digested = hashlib.sha256()
    for parameter in model.parameters():
        digested.update(parameter.detach().numpy().data)
    return digested.hexdigest()


def steps_in(folder):
    return [info.step for info in ckptdb.open(folder / "_ckptdb").snapshots()]


def bytes_in(folder):
    """A file with several names counts once."""
    found = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in found}.values())


def plain(setting):
    model = setting.build()
    optimizer, scheduler = optimize(model)
    loader = StatefulDataLoader(examples(), batch_size=2, shuffle=True)
    objects = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}
    with ckptdb.torch.Checkpointer(setting.folder, objects, keep_last=1, overlap=True) as ck:
        first = step = ck.restore().step or 0
        while step < STEPS:
            for batch in loader:
                setting.begin(step)
                model(**batch).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
                step += 1
                if step == STEPS:
                    break
                if setting.every and step % setting.every == 0:
                    ck.save(step)
    return first, digest(model)


class Lit(lightning.LightningModule):
    def __init__(self, setting):
        super().__init__()
        self.setting = setting
        self.net = setting.build()
        self.first = None

    def training_step(self, batch):
        self.first = self.global_step if self.first is None else self.first
        self.setting.begin(self.global_step)
        loss = self.net(**batch).loss
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer, scheduler = optimize(self.net)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def lightning_trainer(*callbacks, **options):
    return lightning.Trainer(
        plugins=[ckptdb.lightning.CheckpointIO()],
        callbacks=[ckptdb.lightning.RandomState(), *callbacks],
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **{"max_steps": STEPS} | options,
    )


class Validated(Lit):
    def val_dataloader(self):
        return torch.utils.data.DataLoader(examples()[:1])

    def validation_step(self, batch):
        self.log("score", self.net(**batch).loss)


def in_lightning(
    setting,
    loader_type=StatefulDataLoader,
    module_type=Lit,
    when=None,
    callbacks=(),
    ckpt_path="last",
    **options,
):
    module = module_type(setting)
    checkpoint = lightning.pytorch.callbacks.ModelCheckpoint(
        setting.folder,
        save_top_k=int(bool(setting.every)),
        save_last=bool(setting.every),
        enable_version_counter=False,
        **({"every_n_train_steps": setting.every} if when is None else when),
    )
    loader = loader_type(examples(), batch_size=2, shuffle=True)
    lightning_trainer(*callbacks, checkpoint, **options).fit(module, loader, ckpt_path=ckpt_path)
    return module.first, digest(module)


def hugging_face_trainer(setting, trainer_type=None, **options):
    class Watch(transformers.TrainerCallback):
        def on_step_begin(self, arguments, state, control, **_):
            trainer.steps_begun.append(state.global_step)
            setting.begin(state.global_step)

    usual = {
        "max_steps": STEPS,
        "per_device_train_batch_size": 2,
        "save_strategy": "steps" if setting.every else "no",
        "save_steps": setting.every or 1,
        "save_total_limit": 1,
        "use_cpu": True,
        "disable_tqdm": True,
    }
    trainer = (trainer_type or ckptdb.transformers.Trainer)(
        setting.build(),
        transformers.TrainingArguments(setting.folder, **usual | options),
        train_dataset=examples(),
        eval_dataset=examples(),
        callbacks=[Watch()],
    )
    trainer.steps_begun = []
    return trainer


def in_trainer(setting):
    trainer = hugging_face_trainer(setting)
    trainer.train(any(name.startswith("checkpoint-") for name in os.listdir(setting.folder)))
    return trainer.steps_begun[0], digest(trainer.model)
