//! Names as programmers wrote them.

use std::fmt::{self, Write};

/// Refuses more text than any reader wants: a short mangled name can expand exponentially.
struct BoundedString(String);

impl Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const MAX_NAME_LENGTH: usize = 2048;
        if self.0.len() + text.len() > MAX_NAME_LENGTH {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// `symbol` demangled, if it is a Rust or an Itanium C++ name.
pub fn demangle(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    let mut name = BoundedString(String::new());
    // Rust's older scheme is valid C++ too, and differs by the hash at its end.
    let is_rust = symbol.starts_with("_R") || symbol.contains("17h");
    match rustc_demangle::try_demangle(symbol) {
        Ok(rust) if is_rust => write!(name, "{rust:#}").ok()?,
        _ => {
            let parsed = cpp_demangle::Symbol::new(symbol.as_bytes()).ok()?;
            parsed.structured_demangle(&mut name, &Default::default()).ok()?;
        }
    }
    Some(name.0)
}

/// Whether `name` is `wanted`, or a C++ function of that name with its parameters.
pub(crate) fn is_overload_of(name: &str, wanted: &str) -> bool {
    name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpp_and_both_rust_schemes_are_demangled() {
        assert_eq!(
            demangle("_ZN3png6Reader4nextEPKci").unwrap(),
            "png::Reader::next(char const*, int)"
        );
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE").unwrap(), "core::fmt::write");
        assert_eq!(demangle("_RNvNtCs1234_7mycrate3foo3bar").unwrap(), "mycrate::foo::bar");
        assert_eq!(demangle("main"), None);
        assert_eq!(demangle("_Z"), None);
    }

    #[test]
    fn a_name_that_expands_exponentially_stays_mangled() {
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let doubled: String = digits.map(|earlier| format!("S_IS{earlier}_S{earlier}_E")).collect();
        assert!(demangle(&format!("_Z1f1AIiiE{}", &doubled[..20])).is_some());
        assert_eq!(demangle(&format!("_Z1f1AIiiE{doubled}")), None);
    }
}
