//! Models that run on candle's CPU tensors. A process runs one and prints its figures as JSON.

#[path = "../../compare/workloads/src/process.rs"]
#[allow(dead_code, reason = "only `timed` is used here")]
mod process;

use candle_core::{D, DType, Device, Result, Shape, Tensor, Var};

type Model = fn() -> Result<Tensor>;

const MODELS: [(&str, Model); 4] = [
    ("train-mlp", train_mlp),
    ("encode", encode),
    ("decode", decode),
    ("convolve", convolve),
];

/// Runs the model that the first argument names. With no argument, lists them.
pub fn main() {
    let Some(wanted) = std::env::args().nth(1) else {
        return MODELS
            .iter()
            .for_each(|(name, _)| println!("candle {name}"));
    };
    let model = MODELS.iter().find(|(name, _)| *name == wanted);
    let (_, model) = model.expect("run with no argument for the list of models");
    let digest = || model()?.sum_all()?.to_scalar::<f32>();
    println!("{}", process::timed(|| digest().unwrap().to_bits().into()));
}

/// Small values that are the same in every run.
fn weights(shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    let counting = Tensor::arange(0, shape.elem_count() as u32, &Device::Cpu)?;
    (counting.to_dtype(DType::F32)?.sin()? * 0.05)?.reshape(shape)
}

/// Gradient descent on two layers.
fn train_mlp() -> Result<Tensor> {
    let (input, target) = (weights((256, 784))?, weights((256, 10))?);
    let hidden = Var::from_tensor(&weights((784, 512))?)?;
    let output = Var::from_tensor(&weights((512, 10))?)?;
    let loss = || {
        let guess = input.matmul(&hidden)?.relu()?.matmul(&output)?;
        (guess - &target)?.sqr()?.mean_all()
    };
    for _ in 0..30 {
        let gradients = loss()?.backward()?;
        for layer in [&hidden, &output] {
            let gradient = gradients
                .get(layer)
                .expect("the loss depends on each layer");
            layer.set(&layer.sub(&(gradient * 1e-3)?)?)?;
        }
    }
    loss()
}

/// A transformer's layer, with one head.
struct Layer {
    query: Tensor,
    up: Tensor,
    down: Tensor,
}

impl Layer {
    fn new(width: usize) -> Result<Self> {
        Ok(Self {
            query: weights((width, width))?,
            up: weights((width, 4 * width))?,
            down: weights((4 * width, width))?,
        })
    }

    fn forward(&self, tokens: &Tensor, context: &Tensor) -> Result<Tensor> {
        let scores = tokens.matmul(&self.query)?.matmul(&context.t()?)?;
        let scores = scores
            .broadcast_sub(&scores.max_keepdim(D::Minus1)?)?
            .exp()?;
        let attention = scores.broadcast_div(&scores.sum_keepdim(D::Minus1)?)?;
        let mixed = (tokens + attention.matmul(context)?)?;
        let result = (&mixed + mixed.matmul(&self.up)?.relu()?.matmul(&self.down)?)?;
        result.broadcast_div(&result.sqr()?.mean_keepdim(D::Minus1)?.sqrt()?)
    }
}

/// Whole sequences of many lengths.
fn encode() -> Result<Tensor> {
    let layer = Layer::new(256)?;
    let mut results = Vec::new();
    for length in (100..1500).step_by(53) {
        let tokens = weights((length, 256))?;
        results.push(layer.forward(&tokens, &tokens)?.mean(0)?);
    }
    Tensor::stack(&results, 0)
}

/// One token at a time, with a context that grows.
fn decode() -> Result<Tensor> {
    let layer = Layer::new(64)?;
    let mut token = weights((1, 64))?;
    let mut context = token.clone();
    for _ in 0..3000 {
        token = layer.forward(&token, &context)?;
        context = Tensor::cat(&[&context, &token], 0)?;
    }
    Ok(token)
}

/// Two convolutions over batches of images.
fn convolve() -> Result<Tensor> {
    let kernels = [weights((16, 3, 3, 3))?, weights((32, 16, 3, 3))?];
    let images = weights((8, 3, 128, 128))?;
    let step = |maps: Tensor, kernel| maps.conv2d(kernel, 1, 1, 1, 1)?.relu()?.max_pool2d(2);
    let batches = (0..8).map(|_| kernels.iter().try_fold(images.clone(), step)?.mean_all());
    Tensor::stack(&batches.collect::<Result<Vec<_>>>()?, 0)
}
