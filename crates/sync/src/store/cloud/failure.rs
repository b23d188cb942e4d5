//! Turns a client's error into a message with no credential in it.
//!
//! The client's own text has the request's URL and the server's whole answer, either of which may
//! hold a token. Only the status and the server's error code are kept.

use crate::Error;
use crate::address::Cloud;

/// Shorter values, such as `true`, are no secrets, and hiding them would garble the message.
const MIN_SECRET_LENGTH: usize = 6;
const MAX_CAUSE_LENGTH: usize = 200;

/// What it takes to tell of one store's failures.
pub(super) struct Failures {
    store: String,
    cloud: Cloud,
    secrets: Vec<String>,
}

impl Failures {
    pub fn new(store: String, cloud: Cloud, variables: &[(String, String)]) -> Self {
        let is_secret = |name: &str| ["KEY", "SECRET", "TOKEN"].iter().any(|it| name.contains(it));
        let secrets = variables.iter().filter(|(name, _)| is_secret(name));
        Self { store, cloud, secrets: secrets.map(|(_, value)| value.clone()).collect() }
    }

    pub fn failed(&self, error: &object_store::Error) -> Error {
        let text = error.to_string();
        let answer = text.split_once("status code: ").map(|(_, answer)| answer);
        let status = answer.and_then(|answer| answer.get(..3)?.parse::<u16>().ok());
        let (Some(answer), Some(status)) = (answer, status) else {
            let cause = root_cause(error);
            let is_for_good = ["Permission denied", "Read-only", "redirect", "certificate"];
            let is_for_good = is_for_good.iter().any(|it| cause.contains(it));
            return if is_for_good { self.refused(&cause) } else { self.unreachable(&cause) };
        };
        let code = answer.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
        let code = code.map(|(code, _)| code).filter(|code| code.chars().all(char::is_alphabetic));
        let status_line = answer.split(':').next().unwrap_or_default();
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        let cause = format!("it answers {status_line}{code}");
        match status {
            404 => self.refusal(&cause, "Check the bucket's name: inscio makes no buckets."),
            408 | 409 | 429 | 500.. => self.unreachable(&cause),
            _ => self.refused(&cause),
        }
    }

    pub fn refused(&self, cause: &str) -> Error {
        if cause.contains("certificate") {
            let advice = "Install ca-certificates, or name your authority's file in SSL_CERT_FILE.";
            return self.refusal(cause, advice);
        }
        let advice = match self.cloud {
            Cloud::S3 => {
                "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."
            }
            Cloud::Google => "Check GOOGLE_APPLICATION_CREDENTIALS, and what that account may do.",
            Cloud::Azure => "Check AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY.",
        };
        self.refusal(cause, advice)
    }

    pub fn unreachable(&self, cause: &str) -> Error {
        let advice = if self.secrets.is_empty() {
            "Check the network, the endpoint and the credentials. With no key in the \
             environment, the cloud's metadata service is asked for one."
        } else {
            "Check the network, and the endpoint in the environment."
        };
        Error::Unreachable { store: self.store.clone(), cause: self.hide(cause), advice }
    }

    fn refusal(&self, cause: &str, advice: &'static str) -> Error {
        Error::Refused { store: self.store.clone(), cause: self.hide(cause), advice }
    }

    fn hide(&self, cause: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= MIN_SECRET_LENGTH);
        let cause = secrets.fold(cause.to_owned(), |text, secret| text.replace(secret, "…"));
        let words = cause.split_whitespace().map(|it| if it.contains("://") { "…" } else { it });
        words.collect::<Vec<_>>().join(" ").chars().take(MAX_CAUSE_LENGTH).collect()
    }
}

/// The innermost error's text, up to any document that it quotes.
pub(super) fn root_cause(error: &object_store::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    text.split(['<', '{']).next().unwrap_or_default().into()
}
