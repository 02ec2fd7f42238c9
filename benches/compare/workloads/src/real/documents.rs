//! Parsing a document, changing it and writing it out.

use quote::ToTokens;
use serde_json::Value;
use xmltree::Element;
use yaml_rust2::{YamlEmitter, YamlLoader};

use super::input::{Input, Order};
use super::repeat;
use crate::process::timed;

pub fn json() -> Value {
    let orders = Input::new().orders(
        8_000,
        |order @ Order {
             id,
             customer,
             city,
             note,
             ..
         }| {
            let items = order.list(",", |name, price| {
                format!(r#"{{"name":"{name}","price":{price}}}"#)
            });
            let to = format!(r#"{{"name":"{customer}","city":"{city}"}}"#);
            format!(r#"{{"id":{id},"to":{to},"note":"{note}","items":[{items}]}},"#)
        },
    );
    let text = format!("[{}]", orders.trim_end_matches(','));
    let job = || {
        let mut orders: Vec<Value> = serde_json::from_str(&text).unwrap();
        for order in &mut orders {
            order["bill"] = order["to"].clone();
        }
        serde_json::to_string(&orders).unwrap()
    };
    timed(|| repeat(4, job))
}

pub fn toml() -> Value {
    let text = Input::new().orders(
        1_000,
        |order @ Order {
             id,
             customer,
             city,
             note,
             ..
         }| {
            let items = order.list(", ", |name, price| {
                format!("{{ name = '{name}', price = {price} }}")
            });
            format!(
                "# {note}\n[order-{id}]\nname = '{customer}'\ncity = '{city}'\nitems = [{items}]\n"
            )
        },
    );
    let job = || {
        let mut document: toml_edit::DocumentMut = text.parse().unwrap();
        for (_, order) in document.iter_mut() {
            order["paid"] = toml_edit::value(true);
        }
        document.to_string()
    };
    timed(|| repeat(12, job))
}

pub fn yaml() -> Value {
    let text = Input::new().orders(
        2_000,
        |order @ Order {
             id, customer, note, ..
         }| {
            let items = order.list("", |name, price| {
                format!("  - name: {name}\n    price: {price}\n")
            });
            format!("- id: {id}\n  name: {customer}\n  note: {note}\n  items:\n{items}")
        },
    );
    let job = || {
        let (documents, mut out) = (YamlLoader::load_from_str(&text).unwrap(), String::new());
        YamlEmitter::new(&mut out).dump(&documents[0]).unwrap();
        out
    };
    timed(|| repeat(5, job))
}

pub fn xml() -> Value {
    let orders = Input::new().orders(
        2_000,
        |order @ Order {
             id, customer, note, ..
         }| {
            let items = order.list("", |name, price| {
                format!("<item price='{price}'>{name}</item>")
            });
            format!("<order id='{id}'><name>{customer}</name><note>{note}</note>{items}</order>")
        },
    );
    let text = format!("<orders>{orders}</orders>");
    let job = || {
        let (root, mut out) = (Element::parse(text.as_bytes()).unwrap(), Vec::new());
        root.write(&mut out).unwrap();
        out
    };
    timed(|| repeat(3, job))
}

/// Renders a site of 200 pages.
pub fn markdown() -> Value {
    let section = |order @ Order {
                       id,
                       customer,
                       city,
                       note,
                       ..
                   }: &Order| {
        let rows = order.list("\n", |name, price| format!("| `{name}` | {price} |"));
        let table = format!("| item | price |\n|---|---|\n{rows}");
        format!("## {id}\n\n*{customer}*, [{city}](/{city}):\n\n> {note}\n\n{table}\n\n")
    };
    let mut input = Input::new();
    let pages: Vec<_> = (0..200)
        .map(|page| input.orders(1 + page % 40, section))
        .collect();
    let render = |page: &String| {
        let parser = pulldown_cmark::Parser::new_ext(page, pulldown_cmark::Options::ENABLE_TABLES);
        let mut html = String::new();
        pulldown_cmark::html::push_html(&mut html, parser);
        html
    };
    timed(|| repeat(10, || pages.iter().map(render).collect::<Vec<_>>()))
}

/// Parses and prints Rust, as a procedural macro does.
pub fn rust() -> Value {
    let text = Input::new().orders(400, |order @ Order { id, city, note, .. }| {
        let fields = order.list(", ", |name, _| format!("pub n_{name}: Option<Vec<T>>"));
        let arms = order.list("", |name, price| {
            format!("{price} => self.n_{name}.as_ref().map(|all| all.len() * {price} + 1)?,")
        });
        format!(
            "/// {note}
            #[derive(Clone, Debug)]
            pub struct Order{id}<T> {{ {fields} }}
            impl<T: Clone> Order{id}<T> {{
                pub fn to_{city}(&self, price: u32) -> Option<usize> {{
                    let total = match price {{ {arms} _ => return None }};
                    if total > {id} {{ Some(total) }} else {{ None }}
                }}
            }}\n"
        )
    });
    let job = || {
        syn::parse_file(&text)
            .unwrap()
            .into_token_stream()
            .to_string()
    };
    timed(|| repeat(3, job))
}
