//! A real file that changes under a running server.

use std::fs;

use crate::support::Rig;
use crate::support::files::{Folder, eventually};

pub(crate) fn per_minute(limit: u64) -> String {
    format!("[[rule]]\nname = 'a'\nlimit = '{limit}/min'\n")
}

/// A server that has used up its limit of one.
fn spent(folder: &Folder) -> Rig {
    let rig = folder.start(per_minute(1)).unwrap();
    assert_eq!(rig.served("/", 2), 1);
    rig
}

#[track_caller]
fn await_limit(rig: &Rig, limit: u64) {
    let listing = [format!("a | * | {limit}/min")];
    eventually("the file applies", || rig.listing() == listing && rig.registry.fault().is_none());
}

#[test]
fn a_file_saved_in_place_applies_and_what_was_used_stays_used() {
    let folder = Folder::new();
    let rig = spent(&folder);
    folder.save(per_minute(3));
    await_limit(&rig, 3);
    assert_eq!(rig.served("/", 9), 2);
}

#[test]
fn it_survives_an_editors_renames() {
    let folder = Folder::new();
    let rig = spent(&folder);
    for limit in [2, 3] {
        fs::write(folder.path("new"), per_minute(limit)).unwrap();
        fs::rename(folder.rules(), folder.path("rules.toml~")).unwrap();
        fs::rename(folder.path("new"), folder.rules()).unwrap();
        await_limit(&rig, limit);
    }
}

#[cfg(unix)]
#[test]
fn it_survives_a_config_maps_swaps_of_symlinks() {
    use std::os::unix::fs::symlink;

    let folder = Folder::new();
    let publish = |limit| {
        let version = format!("..v{limit}");
        fs::create_dir(folder.path(&version)).unwrap();
        fs::write(folder.path(&version).join("rules.toml"), per_minute(limit)).unwrap();
        symlink(version, folder.path("..data_tmp")).unwrap();
        fs::rename(folder.path("..data_tmp"), folder.path("..data")).unwrap();
    };
    publish(1);
    symlink("..data/rules.toml", folder.rules()).unwrap();
    let rig = folder.watch().unwrap();
    for limit in [2, 3] {
        publish(limit);
        fs::remove_dir_all(folder.path(&format!("..v{}", limit - 1))).unwrap();
        await_limit(&rig, limit);
    }
}

#[track_caller]
fn assert_keeps_the_last_good_rules(cause: &str, spoil: impl FnOnce(&Folder)) {
    let folder = Folder::new();
    let rig = spent(&folder);
    spoil(&folder);
    eventually("the fault shows", || rig.registry.fault().is_some_and(|f| f.contains(cause)));
    assert_eq!(rig.listing(), ["a | * | 1/min"]);
    assert_eq!(rig.send("/"), 429);

    // The same contents as before the fault.
    folder.save(per_minute(1));
    await_limit(&rig, 1);
    assert_eq!(rig.send("/"), 429);
}

#[test]
fn a_half_written_file_keeps_the_last_good_rules() {
    assert_keeps_the_last_good_rules("line 3", |folder| folder.save(&per_minute(99)[..32]));
}

#[test]
fn a_file_with_one_bad_rule_keeps_the_last_good_rules() {
    assert_keeps_the_last_good_rules("line 5", |folder| folder.save(per_minute(99).repeat(2)));
}

#[test]
fn an_empty_file_keeps_the_last_good_rules() {
    assert_keeps_the_last_good_rules("there is no `[[rule]]`", |folder| folder.save(""));
}

#[test]
fn a_missing_file_keeps_the_last_good_rules() {
    let remove = |folder: &Folder| fs::remove_file(folder.rules()).unwrap();
    assert_keeps_the_last_good_rules("cannot read it", remove);
}

#[cfg(target_os = "linux")]
#[test]
fn the_thread_ends_with_the_last_handle_on_the_registry() {
    crate::support::files::in_its_own_process(|| {
        let is_following = || {
            let mut threads = fs::read_dir("/proc/self/task").unwrap().flatten();
            threads.any(|t| fs::read(t.path().join("comm")).is_ok_and(|n| n == b"rules-file\n"))
        };
        let folder = Folder::new();
        let rig = spent(&folder);
        let (layer, limiter) = (rig.layer(), rig.limiter("a"));
        drop(rig);
        folder.save(per_minute(2));
        eventually("the file applies", || limiter.rule().to_string() == "2/min");
        assert!(is_following());

        drop(layer);
        eventually("the thread ends", || !is_following());
    });
}
