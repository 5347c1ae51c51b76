//! Memory plans for published models' shapes, and what happens when llama.cpp fails.

use std::cell::RefCell;
use std::io::Write;
use std::path::Path;

use llama_cpp_sys_2::{GGML_TYPE_F16, GGML_TYPE_F32, GGML_TYPE_Q8_0, ggml_type};
use rand::{RngExt, SeedableRng};

use super::gguf::{Header, Value};
use super::plan::{Gpu, Plan, Planner, Wish};
use super::shape::Shape;
use super::*;
use crate::progress::Silent;

thread_local! {
    /// All that llama.cpp has logged on this thread.
    pub static LOG: RefCell<String> = RefCell::default();
}

const MIB: u64 = 1 << 20;

/// The sizes in a model's `config.json`.
#[derive(Clone, Copy)]
struct Model {
    architecture: &'static str,
    layers: usize,
    width: usize,
    inner: usize,
    /// Query heads, key heads, and their size.
    heads: [usize; 3],
    vocabulary: usize,
    kind: ggml_type,
}

const LLAMA_8B: Model = Model {
    architecture: "llama",
    layers: 32,
    width: 4096,
    inner: 14336,
    heads: [32, 8, 128],
    vocabulary: 128_256,
    kind: GGML_TYPE_Q8_0,
};
const GEMMA_4B: Model = Model {
    architecture: "gemma3",
    layers: 34,
    width: 2560,
    inner: 10240,
    heads: [8, 4, 256],
    vocabulary: 262_208,
    kind: GGML_TYPE_F16,
};
const GEMMA_12B: Model = Model {
    layers: 48,
    width: 3840,
    inner: 15360,
    heads: [16, 8, 256],
    kind: GGML_TYPE_Q8_0,
    ..GEMMA_4B
};

impl Model {
    fn header(self) -> Header {
        let Self {
            architecture,
            layers,
            width,
            inner,
            heads: [heads, keys, head],
            vocabulary,
            kind,
        } = self;
        let (mut header, gemma) = (Header::empty().unwrap(), architecture == "gemma3");
        header.set("general.architecture", Value::Text(architecture.into())).unwrap();
        header.set("tokenizer.ggml.model", Value::Text("none".into())).unwrap();
        let mut set =
            |key: &str, value| header.set(&format!("{architecture}.{key}"), value).unwrap();
        set("attention.layer_norm_rms_epsilon", Value::Real(1e-6));
        for (key, number) in [
            ("vocab_size", vocabulary),
            ("context_length", 131_072),
            ("embedding_length", width),
            ("feed_forward_length", inner),
            ("block_count", layers),
            ("attention.head_count", heads),
            ("attention.head_count_kv", keys),
            ("attention.key_length", head),
            ("attention.value_length", head),
            ("attention.sliding_window", 1024),
        ] {
            set(key, Value::Number(number as u32));
        }
        let mut tensors = vec![
            ("token_embd".to_owned(), vocabulary, width),
            ("output_norm".to_owned(), 1, width),
        ];
        tensors.extend((!gemma).then(|| ("output".to_owned(), vocabulary, width)));
        let block = [
            ("attn_norm", 1, width),
            ("ffn_norm", 1, width),
            ("attn_q", heads * head, width),
            ("attn_k", keys * head, width),
            ("attn_v", keys * head, width),
            ("attn_output", width, heads * head),
            ("ffn_gate", inner, width),
            ("ffn_up", inner, width),
            ("ffn_down", width, inner),
            ("attn_q_norm", 1, head),
            ("attn_k_norm", 1, head),
            ("post_attention_norm", 1, width),
            ("post_ffw_norm", 1, width),
        ];
        for layer in 0..layers {
            let own = block.iter().take(if gemma { 13 } else { 9 });
            tensors.extend(
                own.map(|&(name, rows, width)| (format!("blk.{layer}.{name}"), rows, width)),
            );
        }
        for (name, rows, width) in tensors {
            let kind = if rows == 1 { GGML_TYPE_F32 } else { kind };
            header.add_tensor(&format!("{name}.weight"), kind, [width, rows, 1]).unwrap();
        }
        header
    }

    fn shape(self) -> Shape {
        Shape::read(&[self.header()]).unwrap()
    }

    /// The best plan's layers, lanes and batch.
    fn plan(self, gpus: &[Gpu], lanes: usize, demand: &dyn Fn(usize) -> Demand) -> String {
        let (shape, lanes, batch) = (&self.shape(), Wish::AtMost(lanes), Wish::AtMost(2048));
        let Plan { replicas, lanes, batch } =
            Planner { shape, gpus, lanes, batch, layers: None, demand }.plans().remove(0);
        format!("{replicas:?} {lanes}x{batch}")
    }
}

fn card(gigabytes: u64) -> Gpu {
    fit::get_gpu_budget(gigabytes * 1024 * MIB, false)
}

/// Metal may use two thirds of a Mac of this size.
fn mac(gigabytes: u64) -> Gpu {
    fit::get_gpu_budget(gigabytes * 1024 * MIB * 2 / 3, true)
}

fn labelling(batch: usize) -> Demand {
    score::demand(Attention::Causal.into(), 1024, batch)
}

fn translating(batch: usize) -> Demand {
    let prompt = |first| Continuation { tokens: vec![first; 150], limit: 250 };
    let prompts: Vec<_> = (0..1000).map(prompt).collect();
    Continuation::demand(&Vec::from_iter(&prompts), Attention::Causal.into(), batch)
}

pub(super) fn tiny(attention: Attention) -> Loaded {
    fixture("llama3.gguf", attention)
}

pub(super) fn fixture(name: &str, attention: Attention) -> Loaded {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llm").join(name);
    Loaded::new(vec![file].into(), Hardware::default().placement().unwrap(), attention, &Silent)
        .unwrap()
}

#[test]
fn lanes_and_the_batch_shrink_before_a_layer_leaves_the_gpu() {
    // The published Q8_0 file has 8.54 GB.
    let shape = LLAMA_8B.shape();
    assert_eq!((shape.weights(0..33) + shape.embeddings) / 10_000_000, 853);
    // Each GPU's layers, the lanes and the batch, for Llama 3.1 8B and Gemma 3 4B and 12B.
    let table: [(&[Gpu], [&str; 3]); 10] = [
        (&[card(4)], ["[[9]] 1x512", "[[7]] 1x512", "[[6]] 1x512"]),
        (&[card(8)], ["[[27]] 1x512", "[[29]] 1x512", "[[23]] 1x512"]),
        (&[card(12)], ["[[33]] 2x2048", "[[35]] 2x2048", "[[40]] 1x512"]),
        (&[card(24)], ["[[33]] 2x2048", "[[35]] 2x2048", "[[49]] 2x2048"]),
        (&[card(80)], ["[[33]] 2x2048", "[[35]] 2x2048", "[[49]] 2x2048"]),
        (&[card(8), card(4)], ["[[24, 9]] 1x512", "[[28, 7]] 1x512", "[[26, 6]] 1x512"]),
        (&[card(24), card(8)], ["[[33, 0]] 2x2048", "[[35, 0]] 2x2048", "[[49, 0]] 2x2048"]),
        (
            &[card(24), card(12)],
            ["[[33, 0], [0, 33]] 2x2048", "[[35, 0], [0, 35]] 2x2048", "[[49, 0]] 2x2048"],
        ),
        (&[mac(16)], ["[[33]] 2x2048", "[[35]] 2x1024", "[[37]] 1x512"]),
        (&[mac(32)], ["[[33]] 2x2048", "[[35]] 2x2048", "[[49]] 2x2048"]),
    ];
    for (gpus, plans) in table {
        let planned = [LLAMA_8B, GEMMA_4B, GEMMA_12B].map(|model| model.plan(gpus, 2, &labelling));
        assert_eq!(planned, plans, "{gpus:?}");
    }
    let toy =
        Model { layers: 2, width: 64, inner: 64, heads: [4, 2, 16], vocabulary: 448, ..LLAMA_8B };
    assert_eq!(toy.plan(&[card(2)], 2, &labelling), "[[3]] 2x2048");
}

/// The rows of the table in docs/models.md.
#[test]
fn a_model_runs_in_16_bits_exactly_where_all_its_layers_fit() {
    let dream = Model {
        layers: 28,
        width: 3584,
        inner: 18944,
        heads: [28, 4, 128],
        vocabulary: 152_064,
        ..LLAMA_8B
    };
    let shapes = [GEMMA_4B, dream, LLAMA_8B, GEMMA_12B]
        .map(|model| Model { kind: GGML_TYPE_F16, ..model }.shape());
    let host = |gigabytes: u64| fit::get_host_budget(gigabytes << 30);
    // How many of those models fit, from the smallest.
    let table: [(&[Gpu], usize); 13] = [
        (&[card(4)], 0),
        (&[card(8)], 0),
        (&[card(12)], 1),
        (&[card(16)], 3),
        (&[card(24)], 4),
        (&[card(80)], 4),
        (&[card(12), card(12)], 3),
        (&[mac(8)], 0),
        (&[mac(16)], 1),
        (&[mac(32)], 3),
        (&[host(8)], 0),
        (&[host(16)], 1),
        (&[host(32)], 4),
    ];
    for (devices, expected_count) in table {
        let fits = shapes.each_ref().map(|shape| fit::estimate_fit(shape, devices).fits);
        assert_eq!(fits, std::array::from_fn(|index| index < expected_count), "{devices:?}");
    }
}

#[test]
fn translation_keeps_fewer_texts_in_flight_where_their_kv_cache_would_not_fit() {
    assert_eq!(LLAMA_8B.shape().kv_cache(0..33, translating(2048)) / MIB, 6816);
    let plans =
        [card(8), card(12), mac(16), card(24)].map(|gpu| LLAMA_8B.plan(&[gpu], 1, &translating));
    assert_eq!(plans, ["[[23]] 1x512", "[[33]] 1x512", "[[33]] 1x512", "[[33]] 1x2048"]);
}

#[test]
fn every_plan_keeps_what_the_user_set_and_each_retry_asks_for_less() {
    let shapes = [LLAMA_8B, GEMMA_4B, GEMMA_12B].map(Model::shape);
    for seed in 0..300 {
        let random = &mut rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        let shape = &shapes[random.random_range(0..3)];
        let gpus = Vec::from_iter(
            (0..random.random_range(0..4)).map(|_| card(random.random_range(1..20))),
        );
        let mut maybe = |range| random.random_bool(0.3).then(|| random.random_range(range));
        let (lanes, batch, layers) = (maybe(1..4), maybe(16..5000), maybe(0..60));
        let layers = layers.filter(|_| !gpus.is_empty());
        let (lane_wish, batch_wish) = (Wish::new(lanes, 2), Wish::new(batch, 2048));
        let planner = Planner {
            shape,
            gpus: &gpus,
            lanes: lane_wish,
            batch: batch_wish,
            layers,
            demand: &labelling,
        };
        let size = |plan: &Plan| (plan.replicas[0].iter().sum::<usize>(), plan.lanes, plan.batch);
        let sizes: Vec<_> = planner.plans().iter().map(size).collect();
        assert!(!sizes.is_empty() && sizes.is_sorted_by(|a, b| a > b), "seed {seed}: {sizes:?}");
        for size in sizes {
            let layers = layers.map_or(size.0, |layers| layers.min(shape.layers()));
            assert_eq!(
                size,
                (layers, lanes.unwrap_or(size.1), batch.unwrap_or(size.2)),
                "seed {seed}"
            );
        }
    }
}

/// Two layers of each model at its real width, as a sparse file of zeros.
#[test]
fn the_estimate_covers_what_llama_cpp_allocates() {
    for model in
        [LLAMA_8B, GEMMA_4B].map(|model| Model { layers: 2, kind: GGML_TYPE_Q8_0, ..model })
    {
        let (header, shape) = (model.header(), model.shape());
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&header.to_bytes()).unwrap();
        let tensors: u64 =
            header.tensors().iter().map(|tensor| tensor.bytes.next_multiple_of(32)).sum();
        file.as_file().set_len(header.to_bytes().len() as u64 + tensors).unwrap();
        // The mebibytes of a kind of buffer that one device may need, and that all devices have.
        let logged = |kind: &str| {
            let log = LOG.with_borrow(String::clone);
            let sizes =
                log.lines().filter_map(|line| line.split_once(&format!("{kind} buffer size =")));
            let sizes: Vec<f64> =
                sizes.map(|(_, size)| size.replace("MiB", "").trim().parse().unwrap()).collect();
            let total: f64 = sizes.iter().sum();
            (if kind == "compute" { sizes.into_iter().fold(0.0, f64::max) } else { total }, total)
        };
        let compare = |what: &str, estimate: u64, (least, real): (f64, f64), slack: f64| {
            let estimate = estimate as f64 / MIB as f64;
            println!(
                "{} {what}: {estimate:.1} MiB estimated, {least:.1} allocated",
                model.architecture
            );
            assert!(least - 0.1 <= estimate && estimate <= real * slack + 0.1, "{what}");
        };

        let gpus = Hardware::default().placement().unwrap().gpus;
        let shares = gpus.iter().take(1).map(|gpu| (gpu.index, 3)).collect();
        LOG.take();
        let loaded =
            Loading::Weights { shares, map: true, setting: None }.load(file.path()).unwrap();
        // Tied embeddings are held twice only if the output head is on another device.
        let copy = if model.architecture == "gemma3" { shape.embeddings / MIB + 1 } else { 0 };
        let (weights, _) = logged("model");
        compare(
            "weights",
            shape.weights(0..3) + shape.embeddings,
            (weights, weights + copy as f64),
            1.0,
        );
        for demand in [labelling(128), labelling(512), labelling(2048), translating(512)] {
            LOG.take();
            Lane::new(&loaded, Attention::Causal.into(), demand, 1).unwrap();
            compare("KV cache", shape.kv_cache(0..3, demand), logged("KV"), 1.0);
            compare("logits", shape.logits(demand), logged("output"), 1.0);
            compare("compute", shape.compute(demand), logged("compute"), 1.25);
        }
    }
}

#[test]
fn a_context_that_cannot_be_made_is_tried_smaller() {
    // llama.cpp refuses more than 256 sequences, just as it refuses for want of memory.
    let demand = |layout, batch| {
        let mut demand = score::demand(layout, 50, batch);
        demand.capacity.branches = if batch > 100 { 300 } else { 8 };
        demand
    };
    let job = Job { lanes: 2, long: false, request_count: usize::MAX, demand: &demand };
    let size = |lanes: Vec<Lane<'_>>| Ok((lanes.len(), lanes[0].demand.capacity.tokens));
    let (lanes, batch) = tiny(Attention::Causal).run(&job, &Silent, size).unwrap();
    assert!(lanes == 1 && (51..=100).contains(&batch), "{lanes} lanes of {batch}");

    let hopeless = Job { demand: &|layout, _| demand(layout, 400), ..job };
    let error = tiny(Attention::Causal).run(&hopeless, &Silent, size).unwrap_err();
    assert!(error.to_string().contains("no memory for a context"), "{error}");
}

#[test]
fn a_batch_during_which_an_error_was_logged_never_reaches_the_cache() {
    let work = |_: &mut Lane<'_>, _: &[()], sink: Sink<'_, ()>| {
        sink(Finished { results: Vec::new(), tokens: 1 })?;
        // Failing to load a file makes llama.cpp log an error, as Metal would.
        let garbage = Path::new(env!("CARGO_MANIFEST_DIR")).join("LICENSE");
        assert!(Loading::Vocabulary.load(&garbage).is_err());
        sink(Finished { results: Vec::new(), tokens: 2 })
    };
    let mut kept = Vec::new();
    let mut keep = |batch: Finished<()>| {
        kept.push(batch.tokens);
        Ok(())
    };
    let job = Job {
        lanes: 1,
        long: false,
        request_count: usize::MAX,
        demand: &|_, batch| labelling(batch),
    };
    let run = |lanes: Vec<Lane<'_>>| spread(lanes, &[()], &[1], &mut keep, work);
    let error = tiny(Attention::Causal).run(&job, &Silent, run).unwrap_err();
    assert!(error.to_string().contains("failed in a batch") && kept == [1]);
}
