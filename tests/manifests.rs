//! What manifests may say, and the limits on them.

use std::collections::BTreeMap;

use drover_actors::PlanOptions;
use serde_json::{Value, json};

use crate::{
    plugins::{note, with_notes},
    support::*,
};

fn errors(world: &World, yaml: &str) -> String {
    world.engine.loader().load_yaml(yaml).unwrap_err().to_string()
}

#[test]
fn yaml_toml_json_and_a_folder_saved_any_way_mean_the_same() {
    let yaml = "stack: shop\nvars: { n: 2 }\nresources:\n  web:\n    kind: hetzner.server\n    count: ${var.n}\n    spec:\n      name: web-${index}\n      server_type: cx23\n      image: ubuntu-24.04\n      labels: { v: 1.10 }\n";
    let toml = "stack = \"shop\"\n[vars]\nn = \"2 \"\n[resources.web]\nkind = \"hetzner.server\"\ncount = \"${var.n}\"\nspec = { name = \"web-${index}\", server_type = \" cx23\", image = \"ubuntu-24.04\", labels = { v = 1.10 } }\n";
    let json = "{\n\t\"stack\": \"shop\", // note\n\t\"resources\": {\"web\": {\"kind\": \"hetzner.server\", \"count\": \"2\", \"spec\": {\"name\": \"web-${index}\", \"server_type\": \"cx23\", \"image\": \"ubuntu-24.04\", \"labels\": {\"v\": 1.10},}}}}";
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let (head, tail) = yaml.split_at(yaml.find("resources").unwrap());
    let files: [(&str, Vec<u8>); 9] = [
        ("a.yaml", yaml.into()),
        ("b.YML", windows(yaml).into()),
        ("c.yaml", windows(yaml).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("d.toml", windows(toml).into()),
        ("e.json", windows(json).into()),
        ("f/head.yaml", head.into()),
        ("f/tail.yml", tail.into()),
        ("f/drover.toml", "[providers]".into()),
        ("f/notes.txt", "?".into()),
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("f")).unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    simulate(async |world| {
        let wanted = world.plan(yaml).await.changes;
        assert!(wanted[1].fields.iter().any(|field| field.new == json!({"v": "1.10"})));
        for name in ["a.yaml", "b.YML", "c.yaml", "d.toml", "e.json", "f"] {
            let manifest = world.engine.loader().load(folder.path().join(name)).unwrap();
            assert_eq!(
                world.engine.plan(&manifest, &PlanOptions::default()).await.unwrap().changes,
                wanted,
                "{name}"
            );
        }
    });
}

#[test]
fn references_pick_one_instance_the_same_index_or_all() {
    simulate(async |world| {
        let keys = [key("key", "name: k", "count: 1")];
        let web = server(
            "web",
            "ssh_keys: \"${key[*].id}\", user_data: \"$${X} ${db[index].hostname} ${db[0].net0.hwaddr}\"",
            "count: 2",
        );
        world.apply(&stack(&[keys[0].clone(), web, container("db", "", "count: 2")])).await;
        let second = world.cloud.machines().into_iter().find(|server| server["name"] == "web-1").unwrap();
        let mac = world.item("db[0]").await.spec["net0"]["hwaddr"].clone();
        assert_eq!(
            (&second["ssh_keys"], &second["user_data"]),
            (&json!([1001]), &json!(format!("${{X}} db-1 {}", mac.as_str().unwrap())))
        );
    });
}

#[test]
fn a_secret_stays_hidden_through_variables_and_references() {
    simulate(async |world| {
        let entries = [
            container("db", "description: \"pin ${var.pin}\"", ""),
            container("app", "description: \"${db.description}\"", ""),
        ];
        let yaml = format!("vars: {{ pin: \"${{env:PIN}}\" }}\n{}", stack(&entries));
        let loader = world.engine.loader().environment(BTreeMap::from([("PIN".to_owned(), "z9".to_owned())]));
        let plan =
            world.engine.plan(&loader.load_yaml(&yaml).unwrap(), &PlanOptions::default()).await.unwrap();
        world.run(&plan).await.unwrap();
        let shown: Value = json!([
            plan,
            world.fleet().await,
            world.events,
            world.plan(&stack(&[container("db", "", "")])).await
        ]);
        assert!(!shown.to_string().contains("z9"), "{shown}");
        assert_has(json!(world.office.machines()), "pin z9");
    });
}

#[test]
fn ten_thousand_instances_are_planned() {
    simulate(async |world| {
        let manifest =
            stack(&[server("a", "", "count: 5000"), server("b", "", "count: 10000, depends_on: a")]);
        assert_eq!(world.plan(&manifest).await.summary.create, 15_000);
    });
}

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    simulate(async |world| {
        let bomb: String = (1..30).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
        let big = format!("vars: {{ big: {} }}\n", "x".repeat(30_000));
        for (yaml, limit) in [
            (format!("x-0: &a0 lol\n{bomb}"), "aliases expand past the limit"),
            (format!("vars: {}{}", "[".repeat(100_000), "]".repeat(100_000)), "limit of 32 levels"),
            (stack(&[server("web", "", "count: 100001")]), "at most 100000"),
            (
                stack(&[server("a", "", "count: 60000"), server("b", "", "count: 60000")]),
                "limit of 100000 resources",
            ),
            (big + &stack(&[server("web", "user_data: \"${var.big}\"", "count: 90000")]), "limit of 512 MiB"),
            (
                stack(&[server("web", &format!("user_data: {}", "x".repeat(40_000)), "")]),
                "the limit is 32768",
            ),
        ] {
            assert_has(errors(world, &yaml), limit);
        }
        let folder = tempfile::tempdir().unwrap();
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        for (name, text, limit) in [
            ("a.yaml", "#".repeat(17 << 20), "16 MiB"),
            ("a.json", deep.clone(), "32 levels"),
            ("a.toml", format!("vars = {deep}"), "32 levels"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
            assert_has(world.engine.loader().load(folder.path().join(name)).unwrap_err(), limit);
        }
    });
}

#[test]
fn an_empty_or_cut_off_manifest_does_not_mean_delete_everything() {
    simulate(async |world| {
        for yaml in ["", "stack: shop\n", "stack: shop\nresources:\n"] {
            assert_has(errors(world, yaml), "`resources` is missing");
        }
    });
}

#[test]
fn an_empty_file_in_a_folder_is_refused_by_name() {
    simulate(async |world| {
        let load = |name: &str, text: &str| {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("main.yaml"), hybrid()).unwrap();
            std::fs::write(folder.path().join(name), text).unwrap();
            world.engine.loader().load(folder.path())
        };
        let blank = ["", " \r\n\t\n", "\u{feff}"];
        for (name, texts) in [
            (
                "cut.yaml",
                &["# a note\n", "---\n", "resources:\n", "stack: shop\nresources:\n  # web\n", "x-a: &a 1\n"]
                    [..],
            ),
            ("cut.toml", &["# a note\n", "[resources]\n"]),
            ("cut.json", &["// a note\n", "{}", "{\"resources\": null}"]),
        ] {
            for text in blank.iter().chain(texts) {
                let error = load(name, text).unwrap_err();
                assert_has(&error, &format!("{name}:"));
                assert_has(&error, "`resources` is missing");
            }
        }
        for (name, text) in [
            ("a.yaml", "stack: shop\n"),
            ("a.yaml", "vars: { a: 1 }\n"),
            ("a.yaml", "resources: {}\n"),
            ("a.toml", "resources = {}\n"),
            ("a.toml", "[vars]\n"),
            ("a.json", "{\"resources\": {}}"),
        ] {
            assert!(load(name, text).is_ok(), "{text}");
        }
    });
}

/// Devices, each of whose descriptions is `copies` of the one before. The first has `seed` in its spec.
fn chain(seed: &str, length: usize, copies: usize) -> String {
    let mut entries = vec![metal("device", "c0", seed, "")];
    for number in 1..length {
        let text = format!("${{c{}.description}}", number - 1).repeat(copies);
        entries.push(metal("device", &format!("c{number}"), &format!("description: \"{text}\""), ""));
    }
    stack(&entries)
}

#[test]
fn references_count_against_the_size_limit_before_they_are_filled_in() {
    simulate(async |world| {
        world.add_metal();
        let wide = metal("device", "all", "tags: \"${c[*].description}\"", "count: 100");
        let source = metal("device", "c", &format!("description: {}", "x".repeat(10_000)), "count: 100");
        for yaml in [
            chain("description: xxxxxxxxxx", 12, 10),
            chain("description: x", 70, 2),
            stack(&[source, wide]),
            stack(&[server("a", "", "count: 3000"), server("b", "ssh_keys: \"${a[*].id}\"", "count: 3000")]),
        ] {
            assert_has(errors(world, &yaml), "limit of 512 MiB");
        }
        assert_eq!(world.plan(&chain("description: x", 200, 1)).await.summary.create, 200);
    });
}

#[test]
fn references_to_what_only_the_provider_knows_count_against_the_size_limit_too() {
    simulate(async |world| {
        world.add_metal();
        // A field that is ignored keeps its value when it is no longer declared.
        let device = |spec: &str| metal("device", "c0", spec, "ignore_changes: description");
        world.apply(&stack(&[device(&format!("description: {}", "x".repeat(5000)))])).await;
        let plan = world.plan(&chain("", 3, 200).replace(&metal("device", "c0", "", ""), &device(""))).await;
        assert_has(json!(plan.held), "limit of 512 MiB");
    });
}

#[test]
fn references_cannot_nest_values_without_end() {
    with_notes(false, async |world, _| {
        let mut entries = vec![note("n0", "text: a, inner: a", "")];
        for number in 1..10 {
            let inner = format!("{}\"${{n{}.inner}}\"{}", "[".repeat(20), number - 1, "]".repeat(20));
            entries.push(note(&format!("n{number}"), &format!("text: a, inner: {inner}"), ""));
        }
        assert_has(json!(world.plan(&stack(&entries)).await.held), "limit of 64 levels");
    });
}

#[test]
fn files_and_anchors_that_repeat_are_refused_before_they_fill_the_memory() {
    simulate(async |world| {
        let aliases = |number: usize| {
            let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(12));
            let levels: String = (1..5).map(level).collect();
            (
                format!("{number}.yaml"),
                format!("x-0: &a0 {}\n{levels}vars: {{ v{number}: *a4 }}", "x".repeat(1000)),
            )
        };
        let anchors: String = (0..28).map(|number| format!("&a{number} [")).collect();
        let anchors = format!("vars: {anchors}{}{}", "1,".repeat(100_000), "]".repeat(28));
        let copies = stack(&[container("c", "description: \"${file:big.txt}\"", "count: 500")]);
        let one = |name: &str, text: String| vec![(name.to_owned(), text)];
        for (files, limit) in [
            ([one("a.yaml", copies), one("big.txt", "x".repeat(1 << 20))].concat(), "limit of 512 MiB"),
            ((0..100).map(aliases).collect(), "or 80 MiB"),
            (one("a.yaml", anchors), "limit of 2000000 values"),
            (one("a.json", format!("[{}1]", "[],".repeat(600_000))), "limit of 2000000 values"),
            (one("a.toml", format!("a = [{}]", "1,".repeat(3 << 20))), "limit of 4 MiB"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            for (name, text) in files {
                std::fs::write(folder.path().join(name), text).unwrap();
            }
            assert_has(world.engine.loader().load(folder.path()).unwrap_err(), limit);
        }
    });
}

#[test]
fn mangled_manifests_never_panic() {
    simulate(async |world| {
        let (mut rng, source) = (fastrand::Rng::with_seed(1), hybrid().chars().collect::<Vec<_>>());
        let refused = (0..2000).filter(|_| {
            let mut text = source.clone();
            for _ in 0..rng.u8(1..4) {
                let at = rng.usize(..text.len());
                text[at] = rng.choice("${}[]:,.&*!|>\"'\n\t -0é\0".chars().collect::<Vec<_>>()).unwrap();
            }
            world.engine.loader().load_yaml(&text.iter().collect::<String>()).is_err()
        });
        assert!(refused.count() > 1000);
    });
}

#[test]
fn a_slip_that_would_change_the_meaning_is_refused_with_its_remedy() {
    simulate(async |world| {
        for (spec, remedy) in [
            ("labels: { role:web }", "write `role: web`"),
            ("labels: { role=web }", "write `role: web`"),
            ("protect: true", "goes beside `spec`"),
            (r##"user_data: "#!/bin/sh\r\necho\r\n""##, "LF line ends"),
            ("name: \"web-${count.index}\"", "write `${index}`"),
        ] {
            assert_has(world.refusal(&stack(&[server("web", spec, "")])).await, remedy);
        }
    });
}
