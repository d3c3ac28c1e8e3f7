"""Loops as a user would write them, each timed alternately with the trainer in one process."""

import itertools
import json
import pkgutil
import runpy
import statistics
import sys
from time import perf_counter

from stepbench_adapters.worker.trainer import Trainer

BLOCK_S = 0.03
MIN_ROUND_COUNT = 41
# More rounds follow until the ratio's interval is this narrow, or they have all taken this long.
MAX_INTERVAL_WIDTH = 0.02
MAX_DURATION_S = 15


def compute_median_interval(values):
    """Return the order statistics that bound the median's 95% confidence interval."""
    index = int(len(values) / 2 - 0.98 * len(values) ** 0.5)
    ordered = sorted(values)
    return ordered[index], ordered[-1 - index]


def needs_another_round(ratios, elapsed_s):
    if len(ratios) < MIN_ROUND_COUNT:
        return True
    low, high = compute_median_interval(ratios)
    return high - low > MAX_INTERVAL_WIDTH and elapsed_s < MAX_DURATION_S


class BareLoop:
    """A subclass names a backend in `entry`. Its `create_loop` returns a function of a list of batches."""

    def __init__(self, job):
        self.job = job
        self.backend = pkgutil.resolve_name(f"stepbench_adapters.{self.entry}")(job)
        self.trainer = Trainer(self.backend)
        self.batches = self.trainer.calls

    @classmethod
    def write_overhead(cls, job):
        """The worker's entry."""
        (job.workspace.output_directory / "overhead.json").write_text(json.dumps(cls(job).measure_overhead()))

    def time_bare_loop(self, warm_up_count, call_count):
        loop = self.create_loop()
        batches = list(itertools.islice(itertools.cycle(self.batches), warm_up_count + call_count))
        loop(batches[:warm_up_count])
        batches = batches[warm_up_count:]
        start_time = perf_counter()
        loop(batches)
        return perf_counter() - start_time

    def measure_overhead(self):
        """Return the median ratio of the trainer's time to the loop's, its interval, and the extra µs."""
        call_count = min(max(round(BLOCK_S / self.trainer.warm_up().call_seconds), 4), 400)
        warm_up_count = max(call_count // 3, 3)
        ratios = []
        differences_s = []
        start_time = perf_counter()
        while needs_another_round(ratios, perf_counter() - start_time):
            trainer_s = self.trainer.time_block(warm_up_count, call_count).seconds
            bare_s = self.time_bare_loop(warm_up_count, call_count)
            ratios.append(trainer_s / bare_s)
            differences_s.append(trainer_s - bare_s)
        overhead_us = 1e6 * statistics.median(differences_s) / call_count
        return statistics.median(ratios), compute_median_interval(ratios), overhead_us


class Eager(BareLoop):
    entry = "torch.eager:Eager"

    def __init__(self, job):
        super().__init__(job)
        sys.path.insert(0, str(job.workspace.workload_file.parent))
        self.file = runpy.run_path(str(job.workspace.workload_file))

    def after_step(self):
        pass

    def create_loop(self):
        from torch.nn.functional import cross_entropy

        model, after_step = self.file["model"]().to(self.backend.device), self.after_step
        optimizer = self.file["optimizer"](list(model.parameters()))

        def loop(batches):
            for inputs, targets in batches:
                optimizer.zero_grad()
                cross_entropy(model(inputs), targets).backward()
                optimizer.step()
                after_step()
            self.backend.wait()

        return loop


class TorchTimer(Eager):
    def time_bare_loop(self, warm_up_count, call_count):
        from torch.utils.benchmark import Timer

        loop, batches = (
            self.create_loop(),
            list(itertools.islice(itertools.cycle(self.trainer.calls), call_count)),
        )
        return Timer("loop(batches)", globals=locals(), num_threads=self.job.config.threads).timeit(1).median


class Lazy(Eager):
    entry = "xla.lazy:Lazy"

    def __init__(self, job):
        super().__init__(job)
        import torch_xla  # after the adapter, which loads libpython for it

        self.after_step = torch_xla.sync


class Jit(BareLoop):
    entry = "jax.jit:Jit"

    def create_loop(self):
        self.trainer.reset_state()
        step, state = self.backend.jitted, list(self.backend.changing)

        def loop(batches):
            nonlocal state
            for inputs, targets in batches:
                *state, loss = step({}, *state, inputs, targets)
            loss.block_until_ready()
            self.backend.changing = state

        return loop


class Iree(BareLoop):
    entry = "iree.runtime:Module"

    def create_loop(self):
        from iree.runtime import VmVariantList

        self.trainer.reset_state()
        invoke, function, state = self.backend.context.invoke, self.backend.function, self.backend.changing
        count = len(state)

        def loop(batches):
            nonlocal state
            for batch in batches:
                arguments, results = VmVariantList(count + 2), VmVariantList(count + 1)
                for tensor in state + batch:
                    arguments.push_ref(tensor)
                invoke(function, arguments, results)
                state = list(map(results.get_as_ref, range(count)))

        return loop


class Lite(BareLoop):
    entry = "megengine.lite:Lite"

    def create_loop(self):
        self.trainer.reset_state()
        network, (x, y), carried = self.backend.network, self.backend.batch, self.backend.state_copies
        copy = self.backend.results[0]._api.LITE_tensor_copy
        carried = [(to._tensor, source._tensor) for to, source in carried]

        def loop(batches):
            for inputs, targets in batches:
                x[...] = inputs
                y[...] = targets
                network.forward()
                network.wait()
                for to, source in carried:
                    copy(to, source)

        return loop


class TensorFlowEager(BareLoop):
    """A tape, and reads and writes of variables, around the translated model and optimizer."""

    entry = "tensorflow.eager:Eager"

    def __init__(self, job):
        from stepbench_adapters.operators.translate import translate_graph, translate_update
        from stepbench_adapters.tensorflow.operators import Operators

        super().__init__(job)
        table = Operators(job, uses_xla=False)
        table.is_differentiating = True
        self.objective, self.update = translate_graph(job, table), translate_update(job, table)

    def create_loop(self):
        import tensorflow as tf
        from stepbench_adapters.tensorflow.tensor import Tensor
        from stepbench_adapters.tensorflow.variables import get_stored_order

        self.trainer.reset_state()
        variables, objective, update = self.backend.variables, self.objective, self.update
        orders = {name: get_stored_order(len(variable.shape)) for name, variable in variables.items()}
        trained_names = list(self.job.spec.trained)

        def loop(batches):
            for inputs, targets in batches:
                state = {name: Tensor(variable.value(), orders[name]) for name, variable in variables.items()}
                weights = {name: state[name].data for name in trained_names}
                with tf.GradientTape() as tape:
                    tape.watch(weights)
                    (loss,), buffers = objective(state, [Tensor(inputs), Tensor(targets)])
                gradients = tape.gradient(loss.data, weights)
                gradients = {name: Tensor(gradient, orders[name]) for name, gradient in gradients.items()}
                for name, value in (buffers | update(state, gradients, None)).items():
                    variables[name].assign(value.arrange(orders[name]), read_value=False)

        return loop


class TensorFlowGraph(BareLoop):
    """A concrete function, which skips the lookup of a trace for the arguments."""

    entry = "tensorflow.function:Graph"

    def get_function(self):
        return self.backend.function

    def create_loop(self):
        self.trainer.reset_state()
        step = self.get_function().get_concrete_function(*self.trainer.calls[0])

        def loop(batches):
            for inputs, targets in batches:
                step(inputs, targets)

        return loop


class TensorFlowXla(TensorFlowGraph):
    entry = "tensorflow.function:Xla"


class TensorFlowSavedModel(TensorFlowGraph):
    entry = "tensorflow.saved_model:SavedModel"

    def get_function(self):
        return self.backend.module.step


class OnnxBinding(BareLoop):
    """Each batch is copied into a buffer that stays bound to the session, as does the output's.

    That is faster than `session.run`. It uses the backend's session, since a second one's threads would spin.
    """

    entry = "onnxruntime.session:Session"

    def __init__(self, job):
        super().__init__(job)
        self.batches = [job.load_batch(index) for index in range(job.spec.batch_count)]

    def create_loop(self):
        from onnxruntime import OrtValue

        session, buffer = self.backend.session, self.batches[0][0].copy()
        (model_input,), (model_output,) = session.get_inputs(), session.get_outputs()
        output = OrtValue.ortvalue_from_numpy(session.run(None, {model_input.name: buffer})[0])
        run, binding = session.run_with_iobinding, session.io_binding()
        binding.bind_cpu_input(model_input.name, buffer)
        binding.bind_ortvalue_output(model_output.name, output)

        def loop(batches):
            for (inputs,) in batches:
                buffer[...] = inputs
                run(binding)
            return output  # the reference keeps its memory alive

        return loop


class OpenVinoRequest(BareLoop):
    """Each batch is copied into the request's input, and the result is a view of its output.

    That is faster than passing the batch to `infer`.
    """

    entry = "openvino.runtime:Request"

    def create_loop(self):
        request = self.backend.compiled_model.create_infer_request()
        infer, buffer = request.infer, request.get_input_tensor().data

        def loop(batches):
            for (inputs,) in batches:
                buffer[...] = inputs.data
                infer(share_outputs=True)

        return loop
