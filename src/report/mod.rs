//! Results laid out for people.

pub mod answer;
pub mod board;
pub mod comparison;
pub mod dataset;
pub mod html;
pub mod items;
pub mod paper;
pub mod prevalence;
pub mod run;
pub mod scores;
pub mod table;
