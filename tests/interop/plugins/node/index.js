// A pack that refuses the label `rude`.
const { PolicyPack } = require("@pulumi/policy");

new PolicyPack("guard", {
  policies: [
    {
      name: "manners",
      description: "Labels are polite.",
      enforcementLevel: "mandatory",
      validateResource: ({ props }, report) => {
        if (props.labels?.tone === "rude") report("mind your manners");
      },
    },
  ],
});
