//! Prints a line for each public item in the rustdoc JSON file named by the argument.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::env::args_os().nth(1).ok_or("name a JSON file")?;
    let items = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true);
    print!("{}", items.build()?);
    Ok(())
}
