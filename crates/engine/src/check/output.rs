//! Compares what two groups of runs print, leaving out what varies within a group.

use itertools::Itertools;

/// Splits text into lines, and a line into words. Each part keeps the byte that ends it.
const SEPARATORS: [fn(&u8) -> bool; 2] =
    [|&byte| byte == b'\n', |byte| !byte.is_ascii_alphanumeric()];

/// The first line, from 0, with a word that is one thing in all of `ours` and another in all of
/// `theirs`. Neither group may be empty.
pub(super) fn first_differing_line(ours: &[&[u8]], theirs: &[&[u8]]) -> Option<usize> {
    first_differing_part(ours, theirs, &SEPARATORS)
}

fn first_differing_part(
    ours: &[&[u8]],
    theirs: &[&[u8]],
    separators: &[fn(&u8) -> bool],
) -> Option<usize> {
    if ours.iter().any(|text| theirs.contains(text)) {
        return None;
    }
    let Some((separator, finer)) = separators.split_first() else {
        return (ours.iter().all_equal() && theirs.iter().all_equal()).then_some(0);
    };
    let groups = [ours, theirs].map(|group| {
        let parts = group.iter().map(|text| text.split_inclusive(separator).collect::<Vec<_>>());
        parts.collect::<Vec<_>>()
    });
    let counts = groups.iter().flatten().map(Vec::len);
    let is_aligned = counts.clone().all_equal();
    for index in 0..counts.max()? {
        let [ours, theirs] = groups.each_ref().map(|group| {
            let parts = group.iter().map(|parts| parts.get(index).copied().unwrap_or_default());
            parts.collect::<Vec<_>>()
        });
        let is_noisy = !ours.iter().all_equal() || !theirs.iter().all_equal();
        if is_noisy && !is_aligned {
            // The noise may have added or removed parts, so the rest cannot be paired.
            return None;
        } else if first_differing_part(&ours, &theirs, finer).is_some() {
            return Some(index);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(ours: &[&str], theirs: &[&str]) -> Option<usize> {
        let [ours, theirs] = [ours, theirs]
            .map(|group| group.iter().map(|text| text.as_bytes()).collect::<Vec<_>>());
        first_differing_line(&ours, &theirs)
    }

    #[test]
    fn a_difference_shows_beside_noise_and_noise_alone_is_none() {
        assert_eq!(line(&["a\nb\n"], &["a\nc\n"]), Some(1));
        assert_eq!(line(&["a\n", "a\n"], &["a\nmore\n", "a\nmore\n"]), Some(1));
        assert_eq!(line(&["at 1: ok", "at 2: ok"], &["at 7: no", "at 7: no"]), Some(0));
        assert_eq!(line(&["at 1: pid 5", "at 2: pid 5"], &["at 7: pid 8", "at 7: pid 9"]), None);
        assert_eq!(line(&["Jan  3 x", "Feb 14 x"], &["Dec 27 x", "Dec 27 x"]), None);
    }

    #[test]
    fn random_words_never_differ_and_never_hide_a_changed_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let is_noise: Vec<_> = (0..rng.usize(1..30)).map(|_| rng.bool()).collect();
            let changed = rng.usize(..is_noise.len());
            let mut text = |mark: &str| {
                let word = |(index, &is_noise): (usize, &bool)| {
                    let end = if index % 4 == 3 { '\n' } else { ' ' };
                    match is_noise {
                        true => format!("{}{end}", rng.u64(..)),
                        false => {
                            format!("w{index}{}{end}", if index == changed { mark } else { "" })
                        }
                    }
                };
                is_noise.iter().enumerate().map(word).collect::<String>()
            };
            let [a, b, c, d, e, f] = ["", "", "", "", "x", "x"].map(&mut text);
            assert_eq!(line(&[&a, &b], &[&c, &d]), None);
            assert_eq!(line(&[&a, &b], &[&e, &f]), (!is_noise[changed]).then_some(changed / 4));
        }
    }
}
