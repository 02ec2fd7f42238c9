//! Seeded text for the crates to work on.

use fastrand::Rng;

pub struct Input {
    rng: Rng,
    vocabulary: Vec<String>,
}

/// One record, which each workload writes in its own format.
pub struct Order {
    pub id: usize,
    pub customer: String,
    pub city: String,
    pub note: String,
    /// Each product, and its price.
    pub items: Vec<(String, u32)>,
}

impl Order {
    /// The items, each written by `item`, with `separator` between them.
    pub fn list(&self, separator: &str, item: impl Fn(&str, u32) -> String) -> String {
        let items = self.items.iter().map(|(name, price)| item(name, *price));
        items.collect::<Vec<_>>().join(separator)
    }
}

impl Input {
    pub fn new() -> Self {
        let mut rng = Rng::with_seed(1);
        let word = |_| (0..rng.usize(3..12)).map(|_| rng.lowercase()).collect();
        let vocabulary = (0..16_384).map(word).collect();
        Self { rng, vocabulary }
    }

    /// A word. As in a natural language, its frequency falls with its rank.
    pub fn word(&mut self) -> String {
        let rank = (self.vocabulary.len() as f64).powf(self.rng.f64());
        self.vocabulary[rank as usize - 1].clone()
    }

    /// From one to `most` words.
    pub fn sentence(&mut self, most: usize) -> String {
        let words = (0..self.rng.usize(1..=most)).map(|_| self.word());
        words.collect::<Vec<_>>().join(" ")
    }

    /// A document of `count` orders, each written by `write`.
    pub fn orders(&mut self, count: usize, write: impl Fn(&Order) -> String) -> String {
        (0..count).map(|id| write(&self.order(id))).collect()
    }

    fn order(&mut self, id: usize) -> Order {
        Order {
            id,
            customer: self.word(),
            city: self.word(),
            note: self.sentence(20),
            items: (0..self.rng.usize(1..8))
                .map(|_| (self.word(), self.rng.u32(1..10_000)))
                .collect(),
        }
    }
}
