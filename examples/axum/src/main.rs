//! A web service in which a request that takes too much memory fails, and no other does.
//!
//! Run it with `cargo run --release -- 127.0.0.1:3000`. Then `/report/1000` succeeds, `/report/999999999`
//! is stopped at 64 MiB, and `/memory` shows that the memory has come back.

use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::get};
use ndalloc::Budget;

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

const REQUEST_CAP: usize = 64 << 20;

/// The only code that knows of budgets.
async fn within_budget(request: Request, next: Next) -> Response {
    if ndalloc::pressure() > 0.9 {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    match Budget::new("request", REQUEST_CAP)
        .scope(next.run(request))
        .await
    {
        Ok(response) => response,
        Err(error) => (StatusCode::INSUFFICIENT_STORAGE, error.to_string()).into_response(),
    }
}

/// Collects rows a page at a time, as from a database. A budget can stop it at each `await`.
async fn report(Path(count): Path<usize>) -> String {
    let mut rows = Vec::new();
    for first in (0..count).step_by(1000) {
        rows.extend((first..count).take(1000).map(|row| format!("{row:>100}")));
        tokio::task::yield_now().await;
    }
    format!("{} rows", rows.len())
}

/// The bytes that the process holds, in use or cached.
async fn memory() -> String {
    let stats = ndalloc::stats();
    (stats.live_bytes + stats.cached_bytes).to_string()
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("{}", listener.local_addr()?);
    let routes = Router::new()
        .route("/report/{count}", get(report))
        .route("/memory", get(memory));
    axum::serve(listener, routes.layer(from_fn(within_budget))).await
}
