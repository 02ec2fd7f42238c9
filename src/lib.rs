//! A memory allocator and array-buffer service.
