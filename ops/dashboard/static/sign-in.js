import { post } from "./api.js";

document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await post("sign-in", { token: document.querySelector("#token").value });
    location.reload();
  } catch (error) {
    document.querySelector("[role=alert]").textContent = error.message;
  }
};
