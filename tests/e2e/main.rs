//! End-to-end tests, in one binary so that they link once.

mod caching;
mod decoding;
mod export;
mod forms;
mod fuzz;
mod gold;
mod http;
mod hub;
mod init;
mod limits;
mod llm;
mod metrics;
mod prompts;
mod ranking;
mod reading;
mod reference;
mod reports;
mod runs;
mod score;
mod servers;
mod statistics;
mod trained;
mod translate;
mod tutorial;
mod workbench;
mod workspace;
