"""What a CUDA program expects of torch. These tests run under the interpreter, and in tests/gpu on a real GPU."""

import io
import pickle

import pytest
import torch


def test_every_way_to_the_device():
    cuda = torch.device("cuda", 0)
    with torch.device("cuda"):
        by_default = torch.ones(2)
    x = torch.zeros(2, device="cuda")
    made = [
        by_default,
        x.new_ones(2, device=x.device),
        torch.empty_like(x, device=0),
        torch.tensor([1.0], device="cuda:0"),
        torch.hann_window(4, device=cuda),
        torch.fft.fftfreq(4, device=cuda),
        torch.ones(2, pin_memory=True).to(cuda, non_blocking=True),
        torch.ones(2).pin_memory().cuda(),
        torch.ones(2).to(device=0, dtype=torch.half),
        torch.ones(2).type("torch.cuda.FloatTensor"),
        torch.nn.Linear(2, 2, device="cuda").weight,
        torch.nn.Linear(2, 2).to("cuda").cuda()(x),
    ]
    for tensor in made:
        assert tensor.is_cuda and not tensor.is_cpu and tensor.device == cuda and tensor.get_device() == 0
    assert torch.empty(2, device="meta").device.type == "meta"


def test_a_copy_on_the_host_is_a_copy():
    x = torch.zeros(2, device="cuda")
    copies = x.cpu(), x.to("cpu")
    x.add_(1)
    assert not any(copy.numpy().any() for copy in copies)
    assert x.cuda() is x and x.to(x.device) is x


def test_tensors_are_saved_and_loaded():
    x, file = torch.arange(3.0, device="cuda"), io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    for twin in (torch.load(file, map_location="cuda"), pickle.loads(pickle.dumps(x))):
        assert twin.is_cuda and torch.equal(twin, x)
    assert pickle.loads(pickle.dumps(torch.empty)) is torch.empty


def test_device_queries():
    assert torch.cuda.is_available() and torch.cuda.device_count() >= 1 and torch.version.cuda
    with torch.cuda.device(torch.zeros(1, device="cuda").device):
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    assert (properties.major, properties.minor) == torch.cuda.get_device_capability()
    assert properties.multi_processor_count > 0 and properties.name == torch.cuda.get_device_name()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() <= torch.cuda.mem_get_info()[1]


def test_generators():
    generator = torch.Generator(device="cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator) and generator.device.type == "cuda"
    first = torch.rand(3, device="cuda", generator=generator)
    assert torch.equal(first, torch.rand(3, device="cuda", generator=generator.manual_seed(1)))
    torch.cuda.manual_seed(2)
    with torch.random.fork_rng(devices=[0]):
        inside = torch.rand(3, device="cuda")
    state = torch.cuda.get_rng_state()
    assert torch.equal(inside, torch.rand(3, device="cuda"))
    torch.cuda.set_rng_state(state)
    assert torch.equal(inside, torch.rand(3, device="cuda"))


def test_streams_and_events():
    stream, start, end = torch.cuda.Stream(), *(torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        x = torch.ones(2, device="cuda")
    x.record_stream(stream)
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 0 and stream.query()


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_autocast_and_scaling(dtype):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            seen.append((x.dtype, torch.is_autocast_enabled()))
            return x * 2

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(ctx, grad):
            return grad * 2

    layer, scaler = torch.nn.Linear(2, 2).cuda(), torch.amp.GradScaler("cuda", init_scale=4.0)
    with torch.autocast("cuda", dtype=dtype):
        y = layer(torch.ones(2, device="cuda"))
        assert y.dtype == torch.get_autocast_dtype("cuda") == (dtype or torch.float16) and torch.is_autocast_enabled()
        scaler.scale(Square.apply(y).sum()).backward()
    assert seen == [(torch.float32, False)] and layer.bias.grad.tolist() == [8, 8]


def test_the_cuda_kernel_of_an_operator_is_the_one_that_runs():
    @torch.library.custom_op("interpreted::which", mutates_args=(), device_types="cpu")
    def which(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    which.register_kernel("cuda")(lambda x: x + 2)
    assert which(torch.zeros(1, device="cuda")).item() == 2


def test_a_product_with_a_wider_result():
    x = torch.full((2, 2), 257.0, device="cuda", dtype=torch.half)
    assert torch.mm(x, x, out_dtype=torch.float32)[0, 0].item() == 2 * 257**2
    total = torch.ones(2, 2, device="cuda")
    torch.addmm(total, x, x, out_dtype=torch.float32, out=total)
    assert total[0, 0].item() == 2 * 257**2 + 1


def test_compiled_and_scripted_code():
    def shifted(x):
        return x + torch.ones(2, device=x.device)

    x = torch.zeros(2, device="cuda")
    assert torch.compile(shifted, backend="eager")(x).tolist() == torch.jit.script(shifted)(x).tolist() == [1, 1]


def test_a_subclass_recognises_a_factory():
    class Marked(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return "handled" if func in {torch.zeros_like} else super().__torch_function__(func, types, args, kwargs)

    x = torch.ones(1, device="cuda").as_subclass(Marked)
    assert torch.zeros_like(x) == "handled" and x.is_cuda and x.device.type == "cuda"


def test_a_training_step(tmp_path):
    torch.distributed.init_process_group("nccl", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.01)).cuda()
        model = torch.nn.parallel.DistributedDataParallel(layers, device_ids=[0])
        optimizer, before = torch.optim.AdamW(model.parameters(), fused=True), layers[0].weight.clone()
        for batch in torch.utils.data.DataLoader([[1.0, 2.0]], collate_fn=torch.tensor, pin_memory=True):
            torch.utils.checkpoint.checkpoint(model, batch.cuda(), use_reentrant=False).sum().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    finally:
        torch.distributed.destroy_process_group()
    assert not torch.equal(layers[0].weight, before)


def test_a_generator_returns_to_an_offset():
    generator = torch.cuda.default_generators[0]
    torch.manual_seed(3)
    assert generator.get_offset() == 0
    torch.rand(2, device="cuda")
    offset, state = generator.get_offset(), torch.cuda.get_rng_state()
    drawn = torch.rand(3, device="cuda")
    assert generator.get_offset() not in (0, offset)
    generator.set_offset(offset + 2**40)
    assert (generator.initial_seed(), generator.get_offset()) == (3, offset + 2**40)
    assert not torch.equal(drawn, torch.rand(3, device="cuda"))
    generator.set_offset(offset)
    assert torch.equal(drawn, torch.rand(3, device="cuda"))
    torch.cuda.set_rng_state(state)
    assert generator.get_offset() == offset


def test_autocast_gives_the_dtypes_of_cuda():
    wide = torch.ones(2, 2, device="cuda", requires_grad=True)
    with torch.autocast("cuda"):
        half = wide @ wide
        widened = [half.softmax(-1), half.sum(), half**2, torch.layer_norm(half, (2,)), half[0].dot(wide[0])]
        assert {one.dtype for one in widened} == {torch.float32}
        assert torch.mv(wide, half[0]).dtype == half.sum(dtype=torch.half).dtype == torch.half
        assert half.long().sum().dtype == torch.long and half.double().exp().dtype == torch.double
    widened[1].backward()
    assert wide.grad.tolist() == [[4, 4], [4, 4]] and half.exp().dtype == torch.half
    with torch.autocast("cuda", dtype=torch.float32):
        assert (half @ wide).dtype == torch.float32


def test_options_that_only_a_gpu_has():
    x = torch.ones(1, 1, 8, 8, device="cuda", requires_grad=True)
    assert x.type() == "torch.cuda.FloatTensor" and torch.cuda.memory_stats()["allocated_bytes.all.peak"] >= 0
    stream = torch.Stream(device="cuda")
    stream.wait_event(stream.record_event(torch.Event(device="cuda")))
    assert isinstance(stream, torch.Stream) and isinstance(torch.cuda.current_stream(), torch.Stream)
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]),
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION),
    ):
        torch.nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
    torch.optim.Adam([x], capturable=True).step()
    assert (x < 1).all()
