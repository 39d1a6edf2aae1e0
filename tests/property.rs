//! After applying any valid manifest, the next plan is empty, whatever was applied before it.

use drover_actors::PlanOptions;
use fastrand::Rng;

use crate::support::*;

const SEEDS: u64 = 60;

/// Each field with ways to write it. Sizes grow with `round`, since shrinking is refused.
fn container_fields(round: u32) -> Vec<(&'static str, Vec<String>)> {
    let (gib, list) = (8 + 4 * round, |items: &[&str]| items.iter().map(|item| (*item).to_owned()).collect());
    vec![
        ("hostname", list(&["Host.Example", "\" padded \"", "~"])),
        ("description", list(&["web", "\"two\\r\\nlines \\n\\n\"", "\"a=b;c&d+e% é\"", "\"\"", "1.10"])),
        ("tags", list(&["\"Zeta, alpha\"", "[b, A, b]", "\"x;y z\"", "[]", "\"\"", "7"])),
        ("cores", list(&["1", "\"4\"", "2.0"])),
        ("cpulimit", list(&["0", "0.5", "2.50", "1.0"])),
        ("memory", list(&["512", "\" 1024\""])),
        ("swap", list(&["0", "512"])),
        ("onboot", list(&["yes", "false", "1"])),
        ("running", list(&["true", "off"])),
        ("reboot", list(&["true"])),
        ("unprivileged", list(&["true", "false"])),
        ("nameserver", list(&["\"10.0.0.2, 10.0.0.1\"", "[10.0.0.1]", "[]"])),
        ("features", list(&["{ nesting: true }", "\"nesting=0\"", "{ keyctl: false }", "{}"])),
        ("startup", list(&["\"order=2,up=30\"", "{ down: 5 }", "\"3\"", "{}"])),
        ("ssh_public_keys", vec![format!("\"{KEY_A}\\n{KEY_B}\\n\""), format!("[\"{KEY_B}\"]")]),
        (
            "net0",
            list(&[
                "\"bridge=vmbr1,name=eth0,ip=DHCP\"",
                "{ name: eth0, ip: 10.1.0.5/24, gw: 10.1.0.1, firewall: no }",
                "~",
            ]),
        ),
        (
            "net1",
            list(&[
                "{ name: eth1, hwaddr: \"02-ab-00-00-00-01\", tag: \"7\", rate: 1.5 }",
                "{ name: eth1, ip6: auto, trunks: \"2 3\" }",
            ]),
        ),
        (
            "mp0",
            vec![
                format!("\"local-zfs:{gib},mp=/data,backup=1\""),
                format!("{{ storage: local-zfs, size: {}m, mp: /srv, ro: false }}", gib * 1024 + 1),
            ],
        ),
        (
            "rootfs",
            vec![
                format!("\"local-lvm:{gib}\""),
                format!("{{ storage: local-lvm, size: {gib}.5 GiB, acl: true }}"),
            ],
        ),
    ]
}

fn server_fields(round: u32) -> Vec<(&'static str, Vec<String>)> {
    let fields: [(&str, &[&str]); 9] = [
        ("server_type", if round < 2 { &["CX23", "101"] } else { &["cx33", "102", "cpx22"] }),
        ("image", &["debian-13", "201"]),
        ("location", &["NBG1", "3", "~"]),
        ("labels", &["{}", "{ a: 1.10, example.com/b: \"\" }", "{ on: true }", "{ key: \"${key.id}\" }"]),
        ("running", &["no", "true"]),
        ("user_data", &["\"#cloud-config\\n\"", "\"$${HOME} ${key.fingerprint}\"", "\"\""]),
        ("ssh_keys", &["\"${key.id}\"", "[\"${key.name}\", \"${key.name}\"]", "[]"]),
        ("public_net", &["{ enable_ipv4: false }", "{}"]),
        ("upgrade_disk", &["false"]),
    ];
    fields
        .into_iter()
        .map(|(name, values)| (name, values.iter().map(|value| (*value).to_owned()).collect()))
        .collect()
}

fn spec(rng: &mut Rng, fields: &[(&str, Vec<String>)]) -> String {
    let chosen = fields.iter().filter_map(|(name, values)| {
        let value =
            rng.choice(values).filter(|_| ["rootfs", "server_type"].contains(name) || rng.u8(..3) == 0)?;
        Some(format!("{name}: {value}"))
    });
    chosen.collect::<Vec<_>>().join(", ")
}

fn manifest(rng: &mut Rng, round: u32) -> String {
    let public_key = format!("public_key: \"{}\"", rng.choice([KEY_A, KEY_A, KEY_B]).unwrap());
    let mut entries = vec![key("key", &public_key, "")];
    for (name, other) in [("a", "key"), ("b", "key")] {
        let meta = match rng.u8(..5) {
            0 => continue,
            1 => format!("count: {}", rng.u8(..3)),
            2 => format!("depends_on: {other}"),
            _ => String::new(),
        };
        entries.push(server(&format!("s{name}"), &spec(rng, &server_fields(round)), &meta));
        entries.push(container(&format!("c{name}"), &spec(rng, &container_fields(round)), &meta));
    }
    stack(&entries)
}

#[test]
fn after_applying_any_valid_manifest_the_next_plan_is_empty() {
    for seed in 0..SEEDS {
        // Shown if the test fails.
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        simulate(async |world| {
            world.office.order(serde_json::json!({"do": "version", "major": 8 + seed % 2}));
            let mut last = String::new();
            for round in 0..4 {
                last = manifest(&mut rng, round);
                world.apply(&last).await;
                let declared = world.engine.loader().load_yaml(&last).unwrap().resources().len();
                let fleet = world.fleet().await;
                assert!(
                    fleet.len() == declared && fleet.iter().all(|item| item.managed && !item.drifted),
                    "{fleet:#?}\n{last}"
                );
            }
            let plan = world.try_plan(&last, &PlanOptions::destroy()).await.unwrap();
            assert!(world.run(&plan).await.unwrap().is_success());
            assert_eq!(world.fleet().await, []);
        });
    }
}
