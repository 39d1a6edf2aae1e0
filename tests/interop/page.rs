//! The web page, in a real browser.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use super::browser::Browser;
use crate::support::*;

/// The lowest contrast of any text on the page against what lies behind it, by WCAG's formula.
const LOWEST_CONTRAST: &str = r"(() => {
    const canvas = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
    const luminance = (layers) => {
        for (const colour of layers) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v <= 10 ? v / 3294 : ((v / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (element) => element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : [];
    const texts = [...document.body.querySelectorAll('*')].filter((one) => [...one.childNodes].some((node) => node.data?.trim()));
    return Math.min(...texts.map((one) => {
        const ratio = luminance([getComputedStyle(one).color]) / luminance(behind(one));
        return Math.max(ratio, 1 / ratio);
    }));
})()";

fn open(sandbox: &Sandbox, url: &str, token: &str) -> Browser {
    let browser = Browser::start(sandbox);
    browser.post("/url", json!({"url": url}));
    browser.press("#token", &format!("{token}\n"));
    browser.await_text("#link", "live");
    browser
}

fn search(browser: &Browser, text: &str) {
    browser.evaluate("document.querySelector('#search').select()");
    browser.press("#search", text);
}

fn assert_no_errors(browser: &Browser) {
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})), json!([]));
}

#[test]
#[ignore = "needs Chromium: run `just interop`"]
fn it_shows_operations_drift_and_health_as_they_happen_and_names_stay_text() {
    let sandbox = Sandbox::with(|options| options.preload = 4);
    sandbox.configure_api("");
    sandbox.write(
        "shop.yaml",
        stack(&[server("web", "", "count: 3"), container("db", "memory: 2048", "protect: true")]),
    );
    let supervisor = sandbox.supervise("run");
    let browser = open(&sandbox, &supervisor.url, API_TOKEN);
    browser.await_text("#count", "8 of 8");
    browser.await_text("#providers", "of 3,600 left");

    sandbox.office.order(json!({"do": "task_time", "seconds": 2}));
    let apply = sandbox.spawn("apply -f shop.yaml --yes");
    browser.await_text("#applies", "Applying shop");
    browser.await_text("#feed", "creating");
    Output::of(apply).exits(0);
    browser.await_text("#count", "12 of 12");

    let hostile = "<img src=x onerror=alert(1)>";
    sandbox
        .office
        .order(json!({"do": "edit", "vmid": 104, "config": {"hostname": hostile, "memory": "4096"}}));
    browser.await_text("#feed", "hostname, memory");
    browser.click("#views button:last-child");
    browser.await_text("#rows", hostile);
    browser.click("#rows button");
    browser.await_text("#detail .drift", "memory\t2048\t4096");
    assert_eq!(browser.evaluate("document.querySelectorAll('img').length"), 0);

    sandbox.cloud.order(json!({"do": "fault", "request": "*", "effect": "error", "status": 403, "code": "forbidden", "message": hostile}));
    browser.await_text("#providers", hostile);
    browser.click("#views button");
    browser.await_text("#rows", "stale");
    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        let contrast = browser.evaluate(LOWEST_CONTRAST).as_f64().unwrap();
        assert!(contrast >= 4.5, "{scheme}: {contrast}");
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').filter((one) => !one.name.startsWith(location.origin)).length"), 0);
    assert_no_errors(&browser);

    drop(supervisor);
    browser.await_text("#link", "no contact");
}

#[test]
#[ignore = "needs Chromium: run `just interop`"]
fn ten_thousand_rows_scroll_sort_and_search_with_only_a_screenful_in_the_page() {
    let sandbox = Sandbox::with(|options| options.preload = 10_000);
    let cloud_only = sandbox.read("drover.toml").split("[providers.office]").next().unwrap().to_owned();
    sandbox.write(
        "drover.toml",
        format!("{cloud_only}[api]\nlisten = \"127.0.0.1:0\"\ntoken = \"{API_TOKEN}\"\n"),
    );
    let supervisor = sandbox.supervise("run");
    let browser = open(&sandbox, &supervisor.url, API_TOKEN);
    browser.await_text("#count", "10,000 of 10,000");

    browser.evaluate("document.querySelector('#viewport').scrollTop = 5000 * 38");
    browser.await_text("#rows", "legacy-5001");
    assert!(browser.evaluate("document.querySelectorAll('#rows tr').length").as_u64() < Some(60));
    browser.evaluate("document.querySelector('#viewport').scrollTop = 1e7");
    browser.await_text("#rows", "legacy-9999");
    (0..2).for_each(|_| browser.click("#columns th"));
    browser.await_text("#rows button", "legacy-9999");

    search(&browser, "origin=preload LEGACY-777");
    browser.await_text("#count", "11 of 10,000");
    browser.press("#search", "\u{e015}");
    browser.await_text("#detail h2", "legacy-7779");
    assert_no_errors(&browser);
}

/// With DROVER_SCREENSHOTS set to a folder, it also takes the README's picture, in light and dark.
#[test]
#[ignore = "needs Chromium: run `just interop`"]
fn the_demo_serves_it() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("demo --keep");
    let mut demo = command
        .env("TMPDIR", sandbox.path("."))
        .stdout(std::fs::File::create(sandbox.path("said")).unwrap())
        .spawn()
        .unwrap();
    let told = |label: &str| {
        eventually(label, || {
            Some(sandbox.read("said").split_once(label)?.1.split_once('\n')?.0.trim().to_owned())
        })
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let (browser, folder) = (open(&sandbox, &told("Page:"), &told("Token:")), told("  cd "));
        browser.await_text("#rows", "drifted");
        let Ok(pictures) = std::env::var("DROVER_SCREENSHOTS") else { return };
        sandbox.write(
            "batch.yaml",
            stack(&[server("worker", "", "count: 3"), container("runner", "", "count: 8")])
                .replace("shop", "ci"),
        );
        let apply = sandbox.spawn(&format!("apply -f batch.yaml --yes --config {folder}/drover.toml"));
        browser.await_text("#rows", "runner-3");
        browser.evaluate("[...document.querySelectorAll('#rows tr')].find((row) => row.innerText.includes('drifted')).click()");
        for scheme in ["light", "dark"] {
            browser.devtools(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            let picture = browser.devtools("Page.captureScreenshot", json!({}));
            std::fs::write(
                format!("{pictures}/page-{scheme}.png"),
                STANDARD.decode(picture["data"].as_str().unwrap()).unwrap(),
            )
            .unwrap();
        }
        Output::of(apply).exits(0);
    }));
    signal(&demo, "INT");
    assert!(demo.wait().unwrap().success() && outcome.is_ok());
}
