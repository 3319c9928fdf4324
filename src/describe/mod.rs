//! A graph as its readers see it: a listing, a picture, and each node's setup and mappers as JSON.

mod listing;
mod node;
mod picture;
