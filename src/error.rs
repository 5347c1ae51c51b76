//! What can go wrong, by whose fault it is.

/// The result of the library's public functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What led to an error. Its sources go from the step that failed down to the root.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a request could not be carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options are wrong or do not fit together. The message names the flag that settles it.
    #[error("{0}")]
    Usage(String),
    /// Data, a task, a prompt or a stored run cannot be read or used.
    #[error(transparent)]
    Input(Cause),
    /// A model could not be fetched, loaded, trained or asked.
    #[error(transparent)]
    System(Cause),
    /// A result or the cache could not be written, or would have replaced other work.
    #[error(transparent)]
    Output(Cause),
}

/// Does `work`, and gives its error this `kind` unless it has one already.
pub(crate) fn typed<T>(
    kind: fn(Cause) -> Error,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> Result<T> {
    work().map_err(|error| match error.downcast_ref() {
        Some(Error::Usage(_)) => Error::Usage(format!("{error:#}")),
        Some(Error::Input(_)) => Error::Input(error.into()),
        Some(Error::System(_)) => Error::System(error.into()),
        Some(Error::Output(_)) => Error::Output(error.into()),
        None => kind(error.into()),
    })
}

/// Whether the error is a wrong call, as opposed to a failure.
pub(crate) fn is_usage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Usage(_)))
}
